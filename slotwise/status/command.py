"""The `slotwise status` command, run once or repeatedly."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from json import dumps
from time import sleep
from typing import Annotated

import msgspec
from cyclopts import Parameter, validators
from rich.console import Console
from rich.live import Live

from slotwise.primaries import DEFAULT_ADDRESS, TransferError
from slotwise.status.diagnosis import diagnose
from slotwise.status.display import display
from slotwise.status.hot_spots import find_hot_spots
from slotwise.status.profiles import DEFAULT_SECONDS, MeasuringSeconds
from slotwise.status.report import StatusReport
from slotwise.status.survey import Surveyor

_EXIT_CODES = {"healthy": 0, "degraded": 1, "down": 2}

_Flag = Annotated[bool, Parameter(negative="")]
_Seconds = Annotated[float, Parameter(validator=validators.Number(gt=0, lte=86_400))]


def status(
    *,
    address: str = DEFAULT_ADDRESS,
    watch: _Flag = False,
    json: _Flag = False,
    hot: _Flag = False,
    seconds: MeasuringSeconds = DEFAULT_SECONDS,
    interval: _Seconds = 1.0,
    timeout: _Seconds = 3.0,
) -> None:
    """Show the shards and their nodes, and say what is wrong.

    The exit code is 0 if all is well, 1 if something is wrong but every slot is served, and 2 if
    slots are not served or nothing answers. The password is read from SLOTWISE_PASSWORD.

    Parameters
    ----------
    address
        A node or the proxy, as host:port, or a redis:// or rediss:// URL.
    watch
        Keep looking, until Ctrl-C.
    json
        Print each report as one line of JSON.
    hot
        Also measure where the load and the memory are, and which requests cross shards.
    seconds
        How long --hot measures.
    interval
        Seconds between two looks.
    timeout
        Seconds to wait for a node.
    """
    try:
        surveyor = Surveyor(address, timeout)
    except TransferError as error:
        print(f"slotwise status: {error}", file=sys.stderr)
        sys.exit(_EXIT_CODES["down"])

    def look() -> StatusReport:
        report = diagnose(readings := surveyor.survey())
        report.hot_spots = find_hot_spots(address, readings, report, seconds) if hot else None
        return report

    if watch:
        with suppress(KeyboardInterrupt):
            _watch(_reports(look, interval), json)
    else:
        report = look()
        _print(report, json)
        sys.exit(_EXIT_CODES[report.health])


def _reports(look: Callable[[], StatusReport], interval: float) -> Iterator[StatusReport]:
    while True:
        yield look()
        sleep(interval)


def _watch(reports: Iterator[StatusReport], as_json: bool) -> None:
    if as_json or not sys.stdout.isatty():
        for report in reports:
            _print(report, as_json)
    else:
        with Live(auto_refresh=False) as live:
            for report in reports:
                live.update(display(report), refresh=True)


def _print(report: StatusReport, as_json: bool) -> None:
    if as_json:
        print(dumps(msgspec.to_builtins(report)), flush=True)
    else:
        Console(width=None if sys.stdout.isatty() else 200).print(display(report))
