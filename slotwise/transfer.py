"""`slotwise import` and `slotwise export`: RDB files into and out of a running cluster."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from slotwise.exporting import Exporter
from slotwise.importing import Importer
from slotwise.node.rdb.format import RdbError
from slotwise.node.rdb.parser import Parser, Sink
from slotwise.node.rdb.writer import loads_function
from slotwise.node.store.value import Stored
from slotwise.primaries import DEFAULT_ADDRESS, Primaries, TransferError

_CHUNK_SIZE = 256 * 1024


def import_files(
    files: list[Path], /, *, address: str = DEFAULT_ADDRESS, replace: bool = False
) -> None:
    """Load RDB files of Redis, Valkey or Slotwise into a running cluster or node.

    Keys keep their database and expiry time, and function libraries are loaded too. A key or
    library that exists already is left as it is, unless --replace is given. Every file is checked
    first, so a damaged one changes nothing. The password is read from SLOTWISE_PASSWORD.

    Parameters
    ----------
    files
        The files, such as one dump.rdb from each primary of a Redis Cluster.
    address
        A node or the proxy, as host:port, or a redis:// or rediss:// URL.
    replace
        Overwrite keys and libraries that exist. Of several files, the last then wins.
    """
    with reported("import"), closing(Primaries(address)) as primaries, progress_bar() as progress:
        importer = Importer(primaries, replace)
        size = sum(file.stat().st_size for file in files)
        survey = _Survey()
        advance = partial(progress.advance, progress.add_task("Checking", total=size))
        checked = [_parse(file, survey, advance) for file in files]
        importer.check_databases(survey.databases)
        codes = [args[-1] for each in checked for args in each.state if loads_function(args)]
        libraries = Counter(map(importer.load_function, dict.fromkeys(codes)))
        advance = partial(progress.advance, progress.add_task("Importing", total=size))
        try:
            for file in files:
                _parse(file, importer, advance)
            importer.finish()
        except TransferError as error:
            stored = importer.counts["stored"]
            raise TransferError(f"{error}; stopped after {stored:,} or more keys") from None
    _summarise(importer.counts, libraries, {text for each in checked for text in each.omissions})


def export_file(file: Path, /, *, address: str = DEFAULT_ADDRESS) -> None:
    """Write all keys and function libraries of a running cluster or node to one RDB file.

    The file shows each shard at one instant, and holds every write that was answered before the
    export began. A transaction across shards is in it whole or not at all; such transactions wait
    for a moment at the start. The password is read from SLOTWISE_PASSWORD.

    Parameters
    ----------
    file
        Where to write. A file of that name is replaced only once the new one is complete.
    address
        A node or the proxy, as host:port, or a redis:// or rediss:// URL.
    """
    with reported("export"), closing(Primaries(address)) as primaries, progress_bar() as progress:
        if not file.parent.is_dir() or (file.exists() and not file.is_file()):
            raise TransferError(f"{file} cannot be written as a file")
        with closing(Exporter(primaries, file.parent)) as exporter:
            task = progress.add_task("Exporting", total=exporter.begin())
            keys = exporter.download(lambda count: progress.update(task, completed=count))
            with tempfile.TemporaryDirectory(dir=file.parent) as folder:
                draft = Path(folder, file.name)
                draft.touch(0o600)
                with draft.open("wb") as target:
                    exporter.join(target)
                    target.flush()
                    os.fsync(target.fileno())
                draft.replace(file)
    print(f"Exported {_counted(keys, 'key')} to {file}.")


class _Survey(Sink):
    def __init__(self) -> None:
        self.databases: set[int] = set()

    def key(self, database: int, key: bytes, value: Stored, deadline: int) -> None:
        self.databases.add(database)


def _parse(path: Path, sink: Sink, advance: Callable[[int], None]) -> Parser:
    if not path.is_file():
        raise TransferError(f"{path} is not a regular file")
    parser = Parser(sink)
    try:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_SIZE):
                parser.feed(chunk)
                while not (parser.needs_input or parser.done):
                    parser.step()
                advance(len(chunk))
                if parser.done:
                    parser.feed(file.read(1))
                    break
        parser.finish()
    except RdbError as error:
        raise TransferError(f"{path}: {error}") from None
    return parser


def _summarise(keys: Counter[str], libraries: Counter[bool], omissions: set[str]) -> None:
    print(f"Imported {_counted(keys['stored'], 'key')}.")
    if libraries[True]:
        print(f"Function libraries loaded: {libraries[True]:,}.")
    if keys["expired"]:
        print(f"Skipped {_counted(keys['expired'], 'key')} that had expired.")
    for count, what in (keys["kept"], "Keys"), (libraries[False], "Function libraries"):
        if count:
            print(f"{what} that existed and were kept: {count:,}. --replace overwrites them.")
    for omission in sorted(omissions):
        print(f"Not imported: {omission}.")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def progress_bar() -> Progress:
    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)


@contextmanager
def reported(command: str) -> Iterator[None]:
    try:
        yield
    except (TransferError, OSError) as error:
        raise SystemExit(f"slotwise {command}: {error}") from None
