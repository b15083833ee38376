"""Exports to a file, and how the commands that move data show progress and errors."""

import gzip
import os
import re
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.console import Console
from rich.progress import Progress

from slotwise.node.changes.types import Start
from slotwise.outbound.reader import ChangeReader
from slotwise.primaries import DEFAULT_ADDRESS, Place, Primaries, TransferError

Flag = Annotated[bool, Parameter(negative=())]

# Higher levels take several times as long, while the nodes keep old values for the snapshot.
_GZIP_LEVEL = 1
_LOG_SECONDS = 5.0


def export_file(file: Path, /, *, address: str = DEFAULT_ADDRESS) -> None:
    """`-` is standard output."""
    is_piped = str(file) == "-"
    with (
        reported("export"),
        closing(Primaries(address)) as primaries,
        closing(ChangeReader(primaries)) as reader,
        _standard_output() if is_piped else _replacing(file) as write,
    ):
        keys = read_snapshot(reader, write, follow=False).keys
    place, report = ("standard output", sys.stderr) if is_piped else (file, sys.stdout)
    print(f"Exported {counted(keys, 'key')} to {place}.", file=report)
    if hint := url_hint(str(file)):
        print(f"That is a file{hint}.")


def url_hint(file: str) -> str:
    """For a file's name that was probably meant as an address."""
    return f"; for a server, write redis://{file}" if re.fullmatch(r"[\w.-]+:\d+", file) else ""


def read_snapshot(reader: ChangeReader, write: Callable[[bytes], object], follow: bool) -> Start:
    with progress_bar() as progress:
        task = progress.add_task("Exporting")

        def report(keys: int, expected: int) -> None:
            progress.update(task, completed=keys, total=expected)

        return reader.snapshot(write, report, follow=follow)


@contextmanager
def _standard_output() -> Iterator[Callable[[bytes], object]]:
    if sys.stdout.isatty():
        raise TransferError("an RDB file is not for a terminal; redirect standard output")
    with open(sys.stdout.fileno(), "wb", closefd=False) as output:
        yield output.write


@contextmanager
def _replacing(file: Path) -> Iterator[Callable[[bytes], object]]:
    if not file.parent.is_dir() or (file.exists() and not file.is_file()):
        raise TransferError(f"{file} cannot be written as a file")
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        draft = Path(folder, file.name)
        draft.touch(0o600)
        with draft.open("wb") as plain:
            with ExitStack() as stack:
                if file.suffix == ".gz":
                    yield stack.enter_context(gzip.open(plain, "wb", _GZIP_LEVEL)).write
                else:
                    yield plain.write
            plain.flush()
            os.fsync(plain.fileno())
        draft.replace(file)


@contextmanager
def noting_evictions(primaries: Primaries) -> Iterator[None]:
    """A target that evicts takes every key without an error."""
    before = _evictions(primaries)
    yield
    after = _evictions(primaries)
    if count := sum(max(0, after[place] - before[place]) for place in after if place in before):
        say(f"The target has evicted {counted(count, 'key')} meanwhile, to stay under maxmemory")


def _evictions(primaries: Primaries) -> dict[Place, int]:
    found = {}
    for place in primaries.layout:
        with suppress(TransferError):
            found[place] = int(primaries.server(place).info(b"stats").get("evicted_keys", 0))
    return found


def say(line: str) -> None:
    """Ctrl-C also ends a reader such as `tee`, and a follower must finish all the same."""
    try:
        print(f"{line.removesuffix('.')}.", flush=True)
    except BrokenPipeError:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())


def how_to_go_on(flush: bool) -> str:
    """For a follower that has stopped. `--flush` would start over."""
    return f"Run it again{' without --flush' * flush} to go on"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on a terminal, and in a log a line every few seconds."""
    console, done = Console(stderr=True), threading.Event()
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        if not console.is_terminal:
            threading.Thread(target=_log_progress, args=(progress, done), daemon=True).start()
        try:
            yield progress
        finally:
            done.set()


def _log_progress(progress: Progress, done: threading.Event) -> None:
    while not done.wait(_LOG_SECONDS):
        for task in progress.tasks:
            share = f": {task.percentage:.0f}%" if task.total else ""
            print(f"{task.description}{share}.", file=sys.stderr, flush=True)


@contextmanager
def reported(command: str) -> Iterator[None]:
    try:
        yield
    except (TransferError, OSError) as error:
        raise SystemExit(f"slotwise {command}: {error}") from None
