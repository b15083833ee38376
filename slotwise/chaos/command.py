"""`slotwise chaos`: failover experiments."""

import json
import secrets
import shutil
import signal
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, NoReturn

from cyclopts import Parameter, validators
from rich import box
from rich.console import Console
from rich.table import Column, Table

from slotwise.chaos import summary
from slotwise.chaos.options import Options, Workload
from slotwise.chaos.page import render
from slotwise.chaos.redis_cluster import name_of
from slotwise.chaos.result import Report
from slotwise.chaos.scenarios import DEFAULT_SCENARIOS, SCENARIOS, Scenario
from slotwise.chaos.systems import OWN_NAME, System
from slotwise.local.errors import LaunchError

_VIOLATED = 1
_COULD_NOT_RUN = 2
_FEWEST_NODES = 3
_NOT_SETTINGS = {"dir", "directory", "port", "relays", "seeds"}

_Positive = Parameter(validator=validators.Number(gt=0))
_Repeated = Parameter(negative_iterable=(), show_default=False)


def chaos(
    *scenarios: str,
    workload: Workload = "direct",
    shards: Annotated[int, _Positive] = 3,
    replicas: Annotated[int, _Positive] = 1,
    seed: int | None = None,
    seconds: Annotated[float, _Positive] = 20.0,
    against: Annotated[tuple[Path, ...], _Repeated] = (),
    against_setting: Annotated[tuple[str, ...], _Repeated] = (),
    out: Path = Path("slotwise-chaos"),
    **settings: Annotated[str, Parameter(allow_leading_hyphen=True)],
) -> None:
    """Break a throwaway cluster under load, and check what its clients saw.

    The exit status is 1 if Slotwise broke a promise, and 2 if the experiment could not be run.

    Parameters
    ----------
    scenarios
        Any of kill, freeze, lagging-replica, restart, restart-all and partition, which are
        all run unless some are named; and moves, broken-moves, resize, random and bank.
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
    against
        A redis-server or valkey-server to run the same experiments on. May be repeated.
    against_setting
        NAME=VALUE for those servers, such as appendonly=yes. May be repeated.
    out
        The folder for report.html, report.json and the logs.
    settings
        Any setting of the nodes or the proxy, such as --durability async.
    """
    if unknown := [name for name in scenarios if name not in SCENARIOS]:
        _give_up(f"there is no scenario {unknown[0]!r}; choose from {', '.join(SCENARIOS)}")
    if shards * (replicas + 1) < _FEWEST_NODES:
        _give_up(f"failover needs {_FEWEST_NODES} nodes or more")
    if taken := _NOT_SETTINGS & settings.keys():
        _give_up(f"--{min(taken)} does not apply to a throwaway cluster")
    chosen = [SCENARIOS[name] for name in dict.fromkeys(scenarios)] or list(DEFAULT_SCENARIOS)
    seed = secrets.randbelow(10**6) if seed is None else seed
    options = Options(shards, replicas, workload, seed, seconds)
    own = System(OWN_NAME, {name.replace("_", "-"): value for name, value in settings.items()})
    try:
        report = _run(chosen, [own, *_comparison_systems(against, against_setting)], options, out)
    except (LaunchError, OSError) as error:
        _give_up(str(error))
    _print(report, out)
    ours = [result.measures for result in report.results if result.system == OWN_NAME]
    if any(measures and measures.violations for measures in ours):
        sys.exit(_VIOLATED)


def _comparison_systems(servers: tuple[Path, ...], assignments: tuple[str, ...]) -> list[System]:
    if not all("=" in each and "\n" not in each for each in assignments):
        _give_up("--against-setting takes NAME=VALUE")
    if assignments and not servers:
        _give_up("--against-setting needs --against")
    settings = dict(each.split("=", 1) for each in assignments)
    found = [Path(shutil.which(server) or server).absolute() for server in servers]
    by_name = {name_of(server): server for server in found}
    if len(by_name) < len(found):
        _give_up("two servers of --against have the same name and version")
    return [System(name, settings, server) for name, server in by_name.items()]


def _run(scenarios: list[Scenario], systems: list[System], options: Options, out: Path) -> Report:
    out.mkdir(parents=True, exist_ok=True)
    # SIGTERM acts as Ctrl-C, so that the cluster's directory is removed.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    shown = {system.name: system.public_settings for system in systems}
    report = Report(options.seed, options.shards, options.replicas, shown)
    for scenario in scenarios:
        for system in systems:
            print(f"{scenario.name} on {system.name}, seed {options.seed}", file=sys.stderr)
            report.results.append(system.run(scenario, options, out / "logs"))
            # Written each time, so that an interrupted run keeps what it has found.
            (out / "report.json").write_text(json.dumps(asdict(report)) + "\n")
            (out / "report.html").write_text(render(report), encoding="utf-8")
    return report


def _print(report: Report, out: Path) -> None:
    columns = [Column(heading, justify="right") for heading in summary.HEADINGS]
    for index in (0, 1, -1):
        columns[index].justify = "left"
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    remarks = []
    for result in report.results:
        examples = result.measures.examples if result.measures else []
        table.add_row(*summary.row(result), style="red" if examples else None)
        lines = filter(None, [result.note, *(examples if result.system == OWN_NAME else ())])
        remarks += [f"{result.scenario} on {result.system}: {line}" for line in lines]
    # Wide enough that no figure is cut short.
    Console(markup=False, highlight=False, width=200).print(table)
    print("", *remarks, f"The timeline is in {out / 'report.html'}", sep="\n")


def _give_up(reason: str) -> NoReturn:
    print(f"slotwise chaos: {reason}", file=sys.stderr)
    sys.exit(_COULD_NOT_RUN)
