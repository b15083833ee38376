"""An experiment whose scenario is the body of a `with`, for tests."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from slotwise.chaos import summary
from slotwise.chaos.experiment import Crashed, Experiment, Stuck
from slotwise.chaos.options import Options
from slotwise.chaos.program import hide
from slotwise.chaos.reports import PAGE, with_environment, without_secrets, write_report
from slotwise.chaos.result import Report, Result
from slotwise.chaos.runner import Runner
from slotwise.chaos.systems import OWN_NAME
from slotwise.local.cluster import LocalCluster


@contextmanager
def checked_experiment(
    cluster: LocalCluster,
    out: Path | str,
    *,
    name: str = "experiment",
    must_pass: bool = True,
    **options: Any,
) -> Iterator[Experiment]:
    """Runs the checked workload during the block. Afterwards it undoes the faults, writes a report
    to the folder `out`, and raises AssertionError unless the experiment passed.

    Other keywords are options of `slotwise chaos`: workload, run, run_wait, warm_up, seed, seconds.
    """
    __tracebackhide__ = True
    chosen, page = Options(**options), Path(out, PAGE).absolute()
    failure: Exception | None = None
    has_begun = False
    with closing(Runner(cluster, chosen)) as runner:
        try:
            runner.warm_up()
            has_begun = True
            yield runner.experiment
        except Exception as error:
            failure = error
        measures = runner.finish(failure)
    result = runner.experiment.result = Result(name, OWN_NAME, chosen.workload, measures)
    shape = cluster.layout.shards, cluster.layout.replicas
    settings = {OWN_NAME: without_secrets(with_environment(cluster.settings))}
    command = chosen.run and hide(cluster.password, chosen.run)
    write_report(Report(chosen.seed, *shape, settings, [result], command), page.parent)
    said = "\n".join([summary.verdict(result), *summary.remarks(result), f"See {page}"])
    if failure is not None and not isinstance(failure, Stuck | Crashed):
        failure.add_note(f"The experiment: {said}")
        raise failure
    if not has_begun or (must_pass and not summary.has_passed(measures)):
        raise AssertionError(said)
