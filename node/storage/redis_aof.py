"""Replays Redis's append-only files into an engine, at a node's start or in `slotwise import`."""

import contextlib
import os
from collections.abc import Generator, Iterator

from slotwise.node.commands import table
from slotwise.node.engine.engine import Engine
from slotwise.node.rdb.format import RdbError, quoted
from slotwise.node.rdb.loader import KeyspaceSink, Loader
from slotwise.node.storage.layout import Damage
from slotwise.node.storage.redis_commands import MAY_FAIL, Translator, describe
from slotwise.node.system.disk import Disk, File
from slotwise.node.wire.errors import CommandError, ProtocolError
from slotwise.node.wire.inline import split_words
from slotwise.node.wire.reply import encode_request
from slotwise.node.wire.requests import DEFAULT_BULK_LIMIT, RequestParser

_READ_SIZE = 128 * 2**10
# What a command or an annotation starts with.
_STARTS = b"*#"


def listed_files(name: str, manifest: bytes) -> list[str]:
    """In the order of replay. Raises Damage."""
    # Each line has pairs of words. The type is b for the base, i for a later part, h for none.
    parts: dict[bytes, list[str]] = {b"b": [], b"i": [], b"h": []}
    try:
        for line in manifest.splitlines():
            if not line.startswith(b"#"):
                words = split_words(line) or []
                fields = dict(zip(words[::2], words[1::2], strict=True))
                parts[fields[b"type"]].append(os.path.basename(os.fsdecode(fields[b"file"])))
    except (KeyError, ValueError):
        raise Damage(name, None, "the manifest is damaged") from None
    if not parts[b"b"] + parts[b"i"]:
        raise Damage(name, None, "the manifest names no file")
    return parts[b"b"] + parts[b"i"]


class Refusals:
    """Is told of modules' keys and commands. Each is left out, unless `report` raises."""

    def key(self, database: int, key: bytes, type_name: str) -> None:
        problem = f"the module type {type_name} is not supported"
        self.report(database, key, f"{problem} (key {quoted(key)} in database {database})")

    def command(self, database: int, args: list[bytes]) -> None:
        problem = f"the command {describe(args)} in database {database} is not supported"
        self.report(database, b"".join(args[1:2]), problem)

    def report(self, database: int, key: bytes, problem: str) -> None:
        raise RdbError(f"{problem}; `slotwise import --skip-unsupported` leaves it out")


class _Preamble(KeyspaceSink):
    def __init__(self, engine: Engine, refusals: Refusals) -> None:
        super().__init__(engine.space)
        self._refusals = refusals

    def module_key(self, database: int, key: bytes, type_name: str) -> None:
        self._refusals.key(database, key, type_name)


class AofReplay:
    def __init__(self, engine: Engine, disk: Disk, refusals: Refusals | None = None) -> None:
        # How many bytes at the end of the last file are no whole command or transaction.
        self.unfinished = 0
        self._engine = engine
        self._disk = disk
        self._refusals = refusals or Refusals()
        self._known = {command.name.upper().encode() for command in table.ALL_COMMANDS}

    def run(self, names: list[str]) -> Iterator[int]:
        """Yields how many bytes have been read, after each step. Raises Damage."""
        before = 0
        for name in names:
            with contextlib.closing(self._disk.open(name)) as file:
                try:
                    yield from (before + position for position in self._replay(file))
                except (RdbError, ProtocolError) as error:
                    raise Damage(name, None, str(error)) from None
                except (IndexError, ValueError):
                    raise Damage(name, None, "a command has invalid arguments") from None
                except CommandError as error:
                    raise Damage(name, None, error.message) from None
                before += file.size()
            if self.unfinished and name != names[-1]:
                raise Damage(name, None, "the file ends too early")

    def _replay(self, file: File) -> Iterator[int]:
        start = 0 if file.read(0, 1) in _STARTS else (yield from self._load_preamble(file))
        translator = Translator(start, 0, self._known)
        for commands, annotation_bytes in _read_commands(file, start):
            batch = translator.take_commands(commands)
            translator.offset += annotation_bytes
            for database, args in batch.unsupported:
                self._refusals.command(database, args)
            self._apply(batch.library_commands + batch.commands)
            while self._engine.space.lazy_free.step():
                pass
            yield translator.offset
        self.unfinished = file.size() - translator.offset

    def _load_preamble(self, file: File) -> Generator[int, None, int]:
        """Returns where the commands start."""
        loader, position = Loader(self._engine, _Preamble(self._engine, self._refusals)), 0
        while not loader.done:
            if not loader.needs_input:
                loader.step()
            elif chunk := file.read(position, _READ_SIZE):
                position += len(chunk)
                loader.feed(chunk)
            else:
                loader.finish()
            yield loader.offset
        return loader.offset

    def _apply(self, commands: list[list[bytes]]) -> None:
        database = 0
        for args in commands:
            if args[0].upper() == b"SELECT":
                if not 0 <= (database := int(args[1])) < len(self._engine.space.databases):
                    raise RdbError(f"database {database} needs a higher 'databases' setting")
                continue
            try:
                self._engine.apply([database, args])
            except CommandError:
                if args[0] != MAY_FAIL:
                    raise


def _read_commands(file: File, start: int) -> Iterator[tuple[list[list[bytes]], int]]:
    """Groups of commands, each with the length of the annotations among them."""
    parser = RequestParser()
    parser.bulk_limit = file.size() + DEFAULT_BULK_LIMIT
    # What has been read from `start` on.
    data = bytearray()
    while chunk := file.read(start + len(data), _READ_SIZE):
        data += chunk
        parser.feed(chunk)
        commands, annotation_bytes, position = [], 0, 0
        for args in iter(parser.next, None):
            if data.startswith(b"#", position):
                size = data.find(b"\n", position) + 1 - position
                annotation_bytes += size
            else:
                # The parser also takes what only a client would send, which here is damage.
                size = len(expected := encode_request(args))
                if not data.startswith(expected, position):
                    raise RdbError(f"the command at byte {start + position} is damaged")
                commands.append(args)
            position += size
        del data[:position]
        start += position
        yield commands, annotation_bytes
    if data[:1] not in _STARTS:
        raise RdbError(f"the command at byte {start} is damaged")
