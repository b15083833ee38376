"""The records that a round keeps in a shard's log and snapshots, so that any new primary can end
it."""

from collections.abc import Callable
from typing import Final

from msgspec import msgpack

from slotwise.cluster.map import SlotRanges
from slotwise.cluster.moves import Round
from slotwise.cluster.ranges import each_slot
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Service
from slotwise.node.engine.staging import StagingEngine
from slotwise.node.migration.transfer import adopt_slots, drop_slots
from slotwise.node.pubsub.tracking import Tracking
from slotwise.node.rdb.format import RdbError
from slotwise.node.rdb.loader import Loader
from slotwise.node.storage.frames import decode_effects
from slotwise.node.wire.errors import CommandError

_COMMAND: Final = b"MOVELOG"
_SENDING: Final = b"SENDING"
_RECEIVING: Final = b"RECEIVING"
_SNAPSHOT: Final = b"SNAPSHOT"
_TAIL_PART: Final = b"TAIL-PART"
_TAIL: Final = b"TAIL"
_END: Final = b"END"


class RoundLog(Service):
    """A primary changes it through methods that also log; other copies through `replay`. Both raise
    CommandError if the received data cannot be used."""

    def __init__(self, engine: Engine, tracking: Tracking) -> None:
        super().__init__(engine)
        self._tracking = tracking
        self.round: Round | None = None
        self.is_receiving = False
        # The slots that last left, and the epoch of a map that says so.
        self.departed: tuple[SlotRanges, int] = (), 0
        self.changed: Callable[[], None] = lambda: None
        # A half-parsed snapshot can be saved only as the effects that led to it.
        self._effects: list[list[bytes]] = []
        self._staging: StagingEngine | None = None
        self._loader: Loader | None = None
        self._parts: list[bytes] = []

    @property
    def is_whole(self) -> bool:
        return self._loader is not None and self._loader.done and not self._parts

    def begin(self, round: Round, is_receiving: bool) -> None:
        self._write(_RECEIVING if is_receiving else _SENDING, msgpack.encode(round))

    def add_snapshot(self, data: bytes) -> None:
        self._write(_SNAPSHOT, data)

    def add_tail(self, data: bytes, is_last: bool) -> None:
        self._write(_TAIL if is_last else _TAIL_PART, data)

    def end(self, moved: SlotRanges, epoch: int) -> None:
        """The keys of `moved` enter or leave the data set."""
        self._write(_END, msgpack.encode((moved, epoch)))

    def replay(self, args: list[bytes]) -> None:
        _, kind, data = args
        if kind in (_SENDING, _RECEIVING):
            self._begin(msgpack.decode(data, type=Round), kind == _RECEIVING)
        elif kind == _END:
            self._end(*msgpack.decode(data, type=tuple[SlotRanges, int]))
            return
        elif kind == _SNAPSHOT:
            self._load(data)
        else:
            self._apply(data, kind == _TAIL)
        self._effects.append(args)

    def saved_state(self) -> list[list[bytes]]:
        return self._effects

    def clear_state(self) -> None:
        self.round, self.is_receiving, self._loader = None, False, None
        self._effects, self._parts = [], []
        if self._staging is not None:
            self._staging.space.flush()
        self.changed()

    def _write(self, kind: bytes, data: bytes) -> None:
        args = [_COMMAND, kind, data]
        self.replay(args)
        self.engine.space.effect_buffer.add(0, args)

    def _begin(self, round: Round, is_receiving: bool) -> None:
        self.clear_state()
        self.round, self.is_receiving = round, is_receiving
        if is_receiving:
            self._staging = self._staging or StagingEngine(self.engine)
            self._loader = Loader(self._staging)
        self.changed()

    def _load(self, data: bytes) -> None:
        loader = self._loader
        assert loader is not None
        loader.feed(data)
        try:
            while not (loader.needs_input or loader.done):
                loader.step()
        except RdbError as error:
            raise CommandError(f"ERR {error}") from None

    def _apply(self, data: bytes, is_last: bool) -> None:
        assert self._staging is not None
        self._parts.append(data)
        if is_last:
            batch, self._parts = b"".join(self._parts), []
            try:
                self._staging.apply(decode_effects(batch))
            except IndexError:
                raise CommandError("ERR the source has more 'databases'") from None

    def _end(self, moved: SlotRanges, epoch: int) -> None:
        space, numbers = self.engine.space, set(each_slot(moved))
        for db in space.databases:
            drop_slots(db, numbers)
        if self.is_receiving:
            self._adopt(numbers)
        elif moved:
            self.departed = moved, epoch
            # The new owner does not know who has cached which of these keys.
            self._tracking.invalidate_everything()
        self.clear_state()

    def _adopt(self, numbers: set[int]) -> None:
        assert self._staging is not None
        for db, staged in zip(
            self.engine.space.databases, self._staging.space.databases, strict=True
        ):
            adopt_slots(db, staged, numbers)
