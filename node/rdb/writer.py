"""Produces an RDB file of one instant, a bounded step at a time, without a fork."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Final

from mypy_extensions import i64

from slotwise.node.config.kinds import YesNo
from slotwise.node.config.settings import Setting
from slotwise.node.engine.engine import Engine
from slotwise.node.rdb import format
from slotwise.node.rdb.encode import type_of, write_value
from slotwise.node.rdb.output import PIECE_SIZE, Output
from slotwise.node.store.hash import Hash
from slotwise.node.store.keyspace import Keyspace
from slotwise.node.store.snapshot import SnapshotScan
from slotwise.node.store.value import Stored

COMPRESSION: Final = Setting(
    "rdbcompression", YesNo(), "yes", "Whether snapshots and DUMP compress strings with LZF."
)

_KEYS_PER_STEP: Final = 2048
_PIECES_PER_STEP: Final = 16
_ALARMS_CHECKED: Final = 1024


class _Piece:
    def __init__(self, out: Output, rest: Iterator[bool] | None) -> None:
        self.out = out
        # Writes the rest of a large value, which nothing else may interrupt.
        self.rest = rest


class Snapshot(SnapshotScan):
    """Shows the engine as it is now, however it changes later. Call `step` until `done`, or
    `close`. The keys that change first wait in memory, encoded, for `step` to hand them out."""

    def __init__(
        self,
        engine: Engine,
        aux: dict[bytes, bytes] | None = None,
        slots: Iterable[int] | None = None,
        state: list[list[bytes]] | None = None,
    ) -> None:
        """`state` stands in for the saved state of the engine's services."""
        for service in engine.services:
            service.before_snapshot()
        self.done = False
        # Whether the last step ended in the middle of a large value.
        self.is_within_record = False
        self.keys: i64 = 0
        # In all slots, whichever are chosen.
        self.expected_keys = sum([db.table.count for db in engine.space.databases])
        self._out = Output(engine.config[COMPRESSION])
        self._pieces: deque[_Piece] = deque()
        self._database: i64 = -1
        self._checksum = 0
        self.header = b"REDIS%04d" % _version(engine.space)
        self._out.raw(self.header)
        self._out.aux(b"ctime", b"%d" % (engine.space.now // 1000))
        for name, value in (aux or {}).items():
            self._out.aux(name, value)
        for args in saved_state(engine) if state is None else state:
            _write_command(self._out, args)
        super().__init__(engine.space, slots)

    def step(self) -> bytes:
        """The next bytes of the file, if any."""
        if len(self._pieces) > 0 or self.advance(_KEYS_PER_STEP):
            return self._checked(self._take_pieces())
        self.close()
        self.done = True
        self._out.byte(format.END)
        return self._checked(self._out.take()) + self._checksum.to_bytes(8, "little")

    def save(self, database: i64, key: bytes, value: Stored, deadline: i64) -> bool:
        out = self._out
        self.keys += 1
        if database != self._database:
            self._database = database
            out.byte(format.SELECT)
            out.number(database)
        rest = _write_record(out, key, value, deadline)
        if rest is None and not out.is_full():
            return True
        self._pieces.append(_Piece(out, rest))
        # Each piece names its database, so that those of several shards can be mixed.
        self._out, self._database = Output(out.compress), -1
        return False

    def _take_pieces(self) -> bytes:
        """Several finished ones, to catch up with commands, or more of a large value."""
        taken: list[bytes] = []
        while len(self._pieces) > 0 and len(taken) < _PIECES_PER_STEP:
            piece = self._pieces[0]
            taken.append(piece.out.take())
            self.is_within_record = piece.rest is not None
            if piece.rest is not None:
                if not next(piece.rest, False):
                    piece.rest = None
                break
            self._pieces.popleft()
        return b"".join(taken)

    def _checked(self, data: bytes) -> bytes:
        self._checksum = format.checksum(data, self._checksum)
        return data


def is_own_file(head: bytes) -> bool:
    """Going by its first bytes. Redis and Valkey begin with their version, not with the time."""
    return head.startswith(b"\xfa\x05ctime", 9)


def saved_state(engine: Engine) -> list[list[bytes]]:
    return [args for service in engine.services for args in service.saved_state()]


def loads_function(args: list[bytes]) -> bool:
    return len(args) > 2 and args[0].upper() == b"FUNCTION" and args[1].upper() == b"LOAD"


def _write_record(out: Output, key: bytes, value: Stored, deadline: i64) -> Iterator[bool] | None:
    """Returns what writes the rest of a large value."""
    if deadline:
        out.byte(format.DEADLINE_MS)
        out.time(deadline)
    out.byte(type_of(value))
    out.string(key)
    if isinstance(value, bytes) and len(value) <= PIECE_SIZE:
        out.string(value)
        return None
    rest = write_value(out, value)
    return rest if next(rest, False) else None


def _write_command(out: Output, args: list[bytes]) -> None:
    if loads_function(args):
        out.function(args[-1])
        return
    field = Output(False)
    for arg in args:
        field.string(arg)
    out.aux(format.STATE_FIELD, field.take())


def _version(space: Keyspace) -> int:
    """The header comes first, so this must be known without visiting every key."""
    if any(db.table.account.newest_rdb_values > 0 for db in space.databases):
        return format.NEWEST_VERSION
    for db in space.databases:
        for count, key in enumerate(db.table.member_deadlines.times):
            if count == _ALARMS_CHECKED or isinstance(db.table.held(key), Hash):
                return format.FIELD_EXPIRY_VERSION
    return format.STREAM_VERSION
