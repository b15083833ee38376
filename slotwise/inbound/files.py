"""Checks RDB files, and then loads them into the target."""

import re
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from slotwise.importing import Importer
from slotwise.inbound.batches import Survey
from slotwise.node.rdb.format import RdbError
from slotwise.node.rdb.parser import Parser, Sink
from slotwise.node.rdb.writer import loads_function
from slotwise.node.storage.redis_aof import Refusals
from slotwise.primaries import Primaries, TransferError
from slotwise.transfer import counted, progress_bar

CHUNK_SIZE = 256 * 1024
_MOST_REMEMBERED = 100_000
# `redis-cli --rdb -` cannot cut the mark that ends a transfer off its output.
_END_MARK = re.compile(rb"[0-9a-f]{40}")


@dataclass(frozen=True)
class Options:
    replace: bool = False
    dry_run: bool = False
    skip_unsupported: bool = False


class Unsupported(Refusals):
    """Names what the target cannot take, or raises RdbError if that must stop the import."""

    def __init__(self, options: Options) -> None:
        self.count = 0
        self._options = options
        self._named: set[tuple[int, bytes]] = set()

    def report(self, database: int, key: bytes, problem: str) -> None:
        skips = self._options.skip_unsupported
        if not (skips or self._options.dry_run):
            raise RdbError(f"{problem}; --skip-unsupported leaves it out")
        if len(self._named) >= _MOST_REMEMBERED:
            self._named.clear()
        if (database, key) not in self._named:
            self._named.add((database, key))
            self.count += 1
            print(f"{'Not imported' if skips else 'Refused'}: {problem}.", flush=True)


class Load:
    """Making one checks the files, and changes nothing."""

    def __init__(
        self, files: list[Path], primaries: Primaries, options: Options, unsupported: Unsupported
    ) -> None:
        self._files = files
        self._primaries = primaries
        self._options = options
        self._size = sum(file.stat().st_size for file in files)
        survey = Survey(unsupported.key)
        with progress_bar() as progress:
            advance = partial(progress.advance, progress.add_task("Checking", total=self._size))
            checked = [_parse(file, survey, advance) for file in files]
        Importer(primaries, options.replace).check_databases(survey.databases)
        self.keys = sum(each.keys for each in checked)
        self.aux = [each.aux for each in checked]
        self._codes = [args[-1] for each in checked for args in each.state if loads_function(args)]
        self._omissions = {text for each in checked for text in each.omissions}

    def run(self, is_followed: bool = False, verb: str = "Imported") -> None:
        """If changes follow, keys that seem to have expired are loaded too."""
        importer = Importer(self._primaries, self._options.replace or is_followed, is_followed)
        libraries = Counter(map(importer.load_function, dict.fromkeys(self._codes)))
        with progress_bar() as progress:
            advance = partial(progress.advance, progress.add_task("Importing", total=self._size))
            try:
                for file in self._files:
                    _parse(file, importer.sink, advance)
                    importer.finish()
            except TransferError as error:
                stored = importer.counts["stored"]
                raise type(error)(f"{error}; stopped after {stored:,} or more keys") from None
        importer.counts["expired"] = importer.sink.expired
        _summarise(verb, importer.counts, libraries, self._omissions)


def read_rdb(file: IO[bytes], parser: Parser, advance: Callable[[int], None]) -> None:
    """Up to the end of the file or of the RDB data in it, and perhaps some way beyond."""
    while not parser.done and (chunk := file.read(CHUNK_SIZE)):
        parser.feed(chunk)
        while not (parser.needs_input or parser.done):
            parser.step()
        advance(len(chunk))


def _parse(path: Path, sink: Sink, advance: Callable[[int], None]) -> Parser:
    parser = Parser(sink)
    try:
        with path.open("rb") as file:
            read_rdb(file, parser, advance)
            parser.feed(file.read(1))
            file.seek(parser.offset)
            if not (parser.done and _END_MARK.fullmatch(file.read(CHUNK_SIZE))):
                parser.finish()
    except RdbError as error:
        raise TransferError(f"{path}: {error}") from None
    return parser


def _summarise(
    verb: str, keys: Counter[str], libraries: Counter[bool], omissions: set[str]
) -> None:
    print(f"{verb} {counted(keys['stored'], 'key')}.")
    if libraries[True]:
        print(f"Function libraries loaded: {libraries[True]:,}.")
    if keys["expired"]:
        print(f"Skipped {counted(keys['expired'], 'key')} that had expired.")
    for count, what in (keys["kept"], "Keys"), (libraries[False], "Function libraries"):
        if count:
            print(f"{what} that existed and were kept: {count:,}. --replace overwrites them.")
    for omission in sorted(omissions):
        print(f"Not imported: {omission}.")
    sys.stdout.flush()
