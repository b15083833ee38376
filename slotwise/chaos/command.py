"""`slotwise chaos`: failover experiments."""

import signal
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NoReturn

from cyclopts import Parameter, validators
from redis import RedisError
from rich import box
from rich.console import Console
from rich.table import Column, Table

from slotwise.chaos import arguments, summary
from slotwise.chaos.options import Options, Workload, new_seed
from slotwise.chaos.program import hide
from slotwise.chaos.reports import PAGE, with_environment, without_secrets, write_report
from slotwise.chaos.result import Report, Result
from slotwise.chaos.scenario import Scenario
from slotwise.chaos.systems import OWN_NAME, System
from slotwise.local.errors import LaunchError

_VIOLATED = 1
_COULD_NOT_RUN = 2
_NOT_REACHED = "The run ended before this experiment did."

_Positive = Parameter(validator=validators.Number(gt=0))
_Repeated = Parameter(negative_iterable=(), show_default=False)


def chaos(
    *scenarios: str,
    workload: Workload = "direct",
    shards: Annotated[int, _Positive] = 3,
    replicas: Annotated[int, _Positive] = 1,
    seed: int | None = None,
    seconds: Annotated[float, _Positive] = Options.seconds,
    run: str | None = None,
    run_wait: float = Options.run_wait,
    warm_up: float = Options.warm_up,
    against: Annotated[tuple[Path, ...], _Repeated] = (),
    against_setting: Annotated[tuple[str, ...], _Repeated] = (),
    out: Path = Path("slotwise-chaos"),
    **settings: Annotated[str, Parameter(allow_leading_hyphen=True)],
) -> None:
    """Break a throwaway cluster under load, and check what its clients saw.

    The exit status is 1 if Slotwise broke a promise or your program failed on it, and 2 if an
    experiment could not be run or checked.

    Parameters
    ----------
    scenarios
        Any of kill, freeze, lagging-replica, restart, restart-all and partition, which are
        all run unless some are named; one-way, power-cut, slow-disk, full-disk, clock-jump, moves,
        broken-moves, resize, random, random-all and bank; and your own FILE.py or FILE.py::NAME.
    workload
        Lists written directly at their primaries, lists through the proxy, or transfers
        across shards through the proxy.
    shards
        How many shards the cluster has.
    replicas
        How many replicas each shard has.
    seed
        Fixes the random faults. A new one is drawn unless given.
    seconds
        For how long random faults go on.
    run
        A shell command to run during each experiment, with REDIS_URL and REDIS_CLUSTER_URL.
    run_wait
        How many seconds that command may go on once the cluster has recovered. Then it gets
        SIGTERM.
    warm_up
        How many seconds the clients and the command run before the scenario begins.
    against
        A redis-server or valkey-server to run the same experiments on. May be repeated.
    against_setting
        NAME=VALUE for those servers, such as appendonly=yes. May be repeated.
    out
        The folder for report.html, report.json and the logs.
    settings
        Any setting of the nodes or the proxy, such as --durability async.
    """
    try:
        seed = new_seed() if seed is None else seed
        options = Options(workload, seed, seconds, run, run_wait, warm_up)
        own = arguments.own_system(shards, replicas, settings)
        chosen = arguments.choose_scenarios(scenarios)
        systems = [own, *arguments.other_systems(own, against, against_setting)]
    except (ValueError, LaunchError) as error:
        _give_up(str(error))
    report = _new_report(systems, options)
    plan = _plan(chosen, systems, options, report)
    try:
        is_complete = _run(plan, report, out)
    except OSError as error:
        _give_up(str(error))
    _print(report, out)
    ours = [each.measures for each in report.results if each.system == OWN_NAME and each.measures]
    if any(measures.violations for measures in ours):
        sys.exit(_VIOLATED)
    if not (is_complete and ours and all(map(summary.has_passed, ours))):
        sys.exit(_COULD_NOT_RUN)


_Plan = list[tuple[System, Scenario, Options, Result]]


def _new_report(systems: list[System], options: Options) -> Report:
    own, *others = systems
    settings = {own.name: with_environment(own.settings)}
    settings |= {system.name: system.settings for system in others}
    command = options.run
    for each in settings.values():
        command = command and hide(each.get("requirepass"), command)
    shown = {name: without_secrets(each) for name, each in settings.items()}
    return Report(options.seed, own.shards, own.replicas, shown, command=command)


def _plan(
    scenarios: list[Scenario], systems: list[System], common: Options, report: Report
) -> _Plan:
    """Gives each experiment its place in the report, and says what will be left out or differ."""
    plan: _Plan = []
    notices = defaultdict[tuple[str, str, str], list[str]](list)
    for scenario in scenarios:
        options = replace(common, workload=scenario.workload or common.workload)
        for system in systems:
            obstacle = system.obstacle(scenario, options)
            result = Result(scenario.name, system.name, options.workload, summary=scenario.summary)
            result.note = obstacle or _NOT_REACHED
            report.results.append(result)
            if obstacle:
                notices[system.name, "will not run", obstacle].append(scenario.name)
                continue
            plan.append((system, scenario, options, result))
            for remark in system.differences(scenario, options):
                notices[system.name, "differs in", remark].append(scenario.name)
    for (name, verb, reason), names in notices.items():
        print(f"{name} {verb} {', '.join(names)}. {reason}", file=sys.stderr)
    return plan


def _run(plan: _Plan, report: Report, out: Path) -> bool:
    """Says whether every cluster could be started."""
    # These act as Ctrl-C, so that the program is stopped and the cluster's directory is removed.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    # Written each time, so that an interrupted run has what it found, and not an earlier run's.
    write_report(report, out)
    broken: dict[str, str] = {}
    for system, scenario, options, result in plan:
        if system.name not in broken:
            print(f"{scenario.name} on {system.name}, seed {options.seed}", file=sys.stderr)
            try:
                system.run(scenario, options, result, out / "logs")
            except (LaunchError, RedisError) as error:
                broken[system.name] = f"The cluster did not start: {error}"
        result.note = broken.get(system.name, result.note)
        write_report(report, out)
    return not broken


def _print(report: Report, out: Path) -> None:
    headings = summary.headings(report.results)
    columns = [Column(heading, justify="right") for heading in headings]
    for index in (0, 1, -1):
        columns[index].justify = "left"
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    # The same remark is often due for several scenarios.
    remarks = defaultdict[tuple[str, str], list[str]](list)
    for result in report.results:
        cells, measures = summary.cells(result), result.measures
        style = "red" if measures and measures.violations else None
        table.add_row(*(cells.get(heading, "") for heading in headings), style=style)
        for line in summary.remarks(result, in_full=result.system == OWN_NAME):
            remarks[result.system, line].append(result.scenario)
    # Wide enough that no figure is cut short.
    Console(markup=False, highlight=False, width=240).print(table)
    print()
    for (system, line), names in remarks.items():
        print(f"{', '.join(names)} on {system}: {line}")
    print(f"The timeline is in {out / PAGE}")


def _give_up(reason: str) -> NoReturn:
    print(f"slotwise chaos: {reason}", file=sys.stderr)
    sys.exit(_COULD_NOT_RUN)
