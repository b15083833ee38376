"""Parses a frame of a shard's log into commands on data, and the records that order them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache

from msgspec import msgpack

from slotwise.node.changes.types import Cursor, PreparedPart
from slotwise.node.storage import stream_records
from slotwise.node.storage.frames import Frame
from slotwise.node.storage.stream_records import Followed
from slotwise.node.store.effects import Effect
from slotwise.node.txn import records
from slotwise.node.txn.messages import Prepared


class Kind(Enum):
    ON_KEYS = 0
    ON_DATABASES = 1
    ON_FUNCTIONS = 2
    NOT_DATA = 3


_KINDS = {
    **dict.fromkeys([b"FLUSHALL", b"FLUSHDB", b"SWAPDB"], Kind.ON_DATABASES),
    b"FUNCTION": Kind.ON_FUNCTIONS,
    **dict.fromkeys([records.COMMAND, stream_records.COMMAND, b"MOVELOG"], Kind.NOT_DATA),
    **dict.fromkeys([b"ACL", b"SCRIPT", b"PUBLISH", b"SPUBLISH"], Kind.NOT_DATA),
}


@lru_cache(1024)
def kind_of(name: bytes) -> Kind:
    return _KINDS.get(name.upper(), Kind.ON_KEYS)


@dataclass(slots=True)
class Commands:
    """Commands on data. They start in database 0."""

    effects: list[Effect] = field(default_factory=list)
    are_all_on_keys: bool = True


@dataclass(slots=True)
class Prepare:
    name: str
    part: PreparedPart


@dataclass(slots=True)
class Apply:
    name: str
    others: list[str]
    commands: Commands


@dataclass(slots=True)
class Forget:
    names: list[str]


@dataclass(slots=True)
class After:
    shard: str
    term: int
    offset: int


# None ends being followed.
Item = Commands | Prepare | Apply | Forget | After | Followed | None


@dataclass(slots=True)
class Entry:
    cursor: Cursor
    # By the shard's clock. 0 for a frame without effects, or of a shard that was not followed.
    time: int = 0
    items: list[Item] = field(default_factory=list)


def parse(frame: Frame) -> Entry:
    """Raises BadFrame."""
    entry = Entry(Cursor(frame.term, frame.offset, frame.end(), frame.checksum))
    _Parser(entry).run(frame.effects())
    return entry


def commands_in(effects: list[Effect]) -> Commands:
    return _Parser(Entry(Cursor(0, 0, 0, 0))).take(iter(effects))


class _Parser:
    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._database = 0

    def run(self, effects: list[Effect]) -> None:
        rest, items = iter(effects), self._entry.items
        while True:
            commands = Commands()
            record = self._take_data(rest, commands)
            if commands.effects:
                items.append(commands)
            if record is None:
                return
            if record[0] == stream_records.COMMAND:
                self._take_stream_record(record, rest)
            elif record[0] == records.COMMAND:
                self._take_transaction_record(record)

    def take(self, rest: Iterator[Effect]) -> Commands:
        """Those that are on data."""
        commands = Commands()
        while self._take_data(rest, commands) is not None:
            pass
        return commands

    def _take_data(self, rest: Iterator[Effect], commands: Commands) -> list[bytes] | None:
        """Returns the first record that is not data, if any."""
        effects, on_keys = commands.effects, Kind.ON_KEYS
        is_selected = not effects and self._database == 0
        for effect in rest:
            if isinstance(effect, int):
                self._database, is_selected = effect, False
                continue
            if (kind := kind_of(effect[0])) is not on_keys:
                if kind is Kind.NOT_DATA:
                    return effect
                commands.are_all_on_keys = False
            if not is_selected:
                effects.append(self._database)
                is_selected = True
            effects.append(effect)
        return None

    def _take_stream_record(self, record: list[bytes], rest: Iterator[Effect]) -> None:
        kind, items = record[1], self._entry.items
        if kind == stream_records.TIME:
            self._entry.time = int(record[2])
        elif kind == stream_records.APPLYING:
            others = [shard.decode() for shard in record[4:]]
            commands = self.take(_limited(rest, int(record[3])))
            items.append(Apply(record[2].decode(), others, commands))
        elif kind == stream_records.AFTER:
            items.append(After(record[2].decode(), int(record[3]), int(record[4])))
        elif kind == stream_records.FOLLOWED:
            items.append(stream_records.followed_in(record))

    def _take_transaction_record(self, record: list[bytes]) -> None:
        if record[1] == records.PREPARED:
            prepared = msgpack.decode(record[3], type=Prepared)
            part = PreparedPart(prepared.effects, prepared.others)
            self._entry.items.append(Prepare(record[2].decode(), part))
        elif record[1] == records.FORGET:
            self._entry.items.append(Forget([name.decode() for name in record[2:]]))


def _limited(effects: Iterator[Effect], commands: int) -> Iterator[Effect]:
    while commands > 0 and (effect := next(effects, None)) is not None:
        commands -= not isinstance(effect, int)
        yield effect
