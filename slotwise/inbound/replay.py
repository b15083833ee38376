"""Replays an AOF in this process's memory, and saves the result as an RDB file."""

import mmap
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import slotwise.node.handlers.catalogue  # noqa: F401 (fills the table of commands)
from slotwise.inbound.changes import Changes
from slotwise.inbound.files import CHUNK_SIZE, Unsupported, read_rdb
from slotwise.inbound.rewrites import MAY_FAIL
from slotwise.node.commands import table
from slotwise.node.config.settings import Config
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Clock, Host
from slotwise.node.rdb.format import RdbError
from slotwise.node.rdb.parser import Parser, Sink
from slotwise.node.rdb.writer import Snapshot
from slotwise.node.server.build import build_node
from slotwise.node.store.value import Stored
from slotwise.node.wire.errors import CommandError, ProtocolError
from slotwise.node.wire.reply import encode_request
from slotwise.node.wire.requests import DEFAULT_BULK_LIMIT, RequestParser
from slotwise.primaries import TransferError
from slotwise.transfer import progress_bar

_DATABASES = 1024


def replay(parts: list[Path], result: Path, unsupported: Unsupported) -> None:
    engine = build_node(Config(databases=_DATABASES, hold_expiry="yes"), Clock(), Host()).engine
    with progress_bar() as progress:
        task = progress.add_task("Replaying", total=sum(part.stat().st_size for part in parts))
        for part in parts:
            try:
                left = _replay_part(engine, part, unsupported, partial(progress.advance, task))
            except (RdbError, ProtocolError) as error:
                raise TransferError(f"{part}: {error}") from None
            except (IndexError, ValueError):
                raise TransferError(f"{part}: a command has invalid arguments") from None
            except CommandError as error:
                raise TransferError(f"{part}: {error.message}") from None
            if left and part is not parts[-1]:
                raise TransferError(f"{part}: the file ends too early")
            if left:
                print(f"Not imported: an unfinished write, the last {left:,} bytes of {part}.")
    snapshot = Snapshot(engine)
    with result.open("wb") as file:
        while not snapshot.done:
            file.write(snapshot.step())


class _Preamble(Sink):
    def __init__(self, engine: Engine, unsupported: Unsupported) -> None:
        self._space = engine.space
        self._unsupported = unsupported

    def key(self, database: int, key: bytes, value: Stored, deadline: int) -> None:
        if database >= _DATABASES:
            raise RdbError(f"database {database} is not supported")
        space, db = self._space, self._space.databases[database]
        if db.table.peek(key) is not None:
            raise RdbError("a key occurs twice")
        db.table.add(db.slot_number(key), key, value, space.usage.first(space.now), deadline)

    def module_key(self, database: int, key: bytes, type_name: str) -> None:
        self._unsupported.key(database, key, type_name)


def _replay_part(
    engine: Engine, path: Path, unsupported: Unsupported, advance: Callable[[int], None]
) -> int:
    """Returns how many bytes at the end are no whole command or transaction."""
    if path.stat().st_size == 0:
        return 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = 0
        if data[:1] not in b"*#":
            parser = Parser(_Preamble(engine, unsupported))
            read_rdb(file, parser, advance)
            if not parser.done:
                parser.finish()
            engine.apply(list(parser.state))
            start = parser.offset
        known = {command.name.upper().encode() for command in table.ALL_COMMANDS}
        changes = Changes(start, 0, known, is_cluster=False)
        for commands, annotation_bytes in _read_commands(data, start, advance):
            batch = changes.take_commands(commands)
            changes.offset += annotation_bytes
            for database, args in batch.unsupported:
                unsupported.command(database, args)
            _apply(engine, batch.library_commands + batch.commands)
            while engine.space.lazy_free.step():
                pass
        return len(data) - changes.offset


def _apply(engine: Engine, commands: list[list[bytes]]) -> None:
    database = 0
    for args in commands:
        if args[0].upper() == b"SELECT":
            if not 0 <= (database := int(args[1])) < _DATABASES:
                raise RdbError(f"database {database} is not supported")
            continue
        try:
            engine.apply([database, args])
        except CommandError:
            if args[0] != MAY_FAIL:
                raise


def _read_commands(
    data: mmap.mmap, position: int, advance: Callable[[int], None]
) -> Iterator[tuple[list[list[bytes]], int]]:
    """Groups of commands, each with the length of the annotations among them."""
    parser = RequestParser()
    parser.bulk_limit = len(data) + DEFAULT_BULK_LIMIT
    for start in range(position, len(data), CHUNK_SIZE):
        parser.feed(chunk := data[start : start + CHUNK_SIZE])
        commands, annotation_bytes = [], 0
        for args in iter(parser.next, None):
            if data[position : position + 1] == b"#":
                size = data.find(b"\n", position) + 1 - position
                annotation_bytes += size
            else:
                # The parser also takes what only a client would send, which here is damage.
                size = len(expected := encode_request(args))
                if data[position : position + size] != expected:
                    raise RdbError(f"the command at byte {position} is damaged")
                commands.append(args)
            position += size
        yield commands, annotation_bytes
        advance(len(chunk))
    if data[position : position + 1] not in b"*#":
        raise RdbError(f"the command at byte {position} is damaged")
