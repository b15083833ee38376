"""The records that a shard adds to its log for the change stream, and only while it is followed.

FOLLOWED   The shard's `Followed` state. Without a value: it is no longer followed.
TIME       Ends each frame: when it was logged, in Unix microseconds.
APPLYING   A transaction has committed, and the next so many commands are this shard's part. It
           names the other shards with a prepare record, unless a coordinator elsewhere does that.
AFTER      What follows depends on another shard's log, up to a term and an offset.

Only FOLLOWED changes any state. `node/changes/merge.py` reads them.
"""

from typing import Final

from msgspec import Struct, msgpack

from slotwise.cluster.map import SlotRanges
from slotwise.node.engine.engine import Engine
from slotwise.node.store.effects import Effect

COMMAND: Final = b"STREAMLOG"
FOLLOWED: Final = b"FOLLOWED"
TIME: Final = b"TIME"
APPLYING: Final = b"APPLYING"
AFTER: Final = b"AFTER"


class Followed(Struct, frozen=True, omit_defaults=True):
    # Empty outside a cluster.
    shard: str
    # In Unix milliseconds. Readers extend it.
    until: int
    slots: SlotRanges
    # If it had no slots when it came to be followed: where its log ended then. Else -1.
    empty_at: int = -1
    # Whether this record takes away slots whose keys did not move with them.
    has_dropped_slots: bool = False


class StreamRecords:
    """A primary changes it through methods that also log; other copies through `replay`."""

    def __init__(self, engine: Engine) -> None:
        self.followed: Followed | None = None
        self._clock = engine.clock
        self._effect_buffer = engine.space.effect_buffer

    def set_followed(self, followed: Followed | None) -> None:
        self.followed = followed
        self._effect_buffer.add(0, _followed_record(followed))

    def follow(self, shard: str, slots: SlotRanges, until: int, log_end: int) -> Followed:
        """Begin to be followed, or go on for longer."""
        old = self.followed
        empty_at = old.empty_at if old is not None else -1 if slots else log_end
        followed = Followed(shard, max(until, old.until if old else 0), slots, empty_at)
        self.set_followed(followed)
        return followed

    def time_record(self) -> list[bytes]:
        return [COMMAND, TIME, b"%d" % int(self._clock.wall() * 1e6)]

    def applying(self, transaction: str, effects: list[Effect], others: list[str]) -> None:
        """Just before `effects` are logged."""
        if self.followed is not None:
            count = len([each for each in effects if isinstance(each, list)])
            record = [COMMAND, APPLYING, transaction.encode(), b"%d" % count]
            self._effect_buffer.add(0, record + [shard.encode() for shard in others])

    def after(self, shard: str, term: int, offset: int) -> None:
        if self.followed is not None:
            record = [COMMAND, AFTER, shard.encode(), b"%d" % term, b"%d" % offset]
            self._effect_buffer.add(0, record)

    def replay(self, args: list[bytes]) -> None:
        if args[1] == FOLLOWED:
            self.followed = followed_in(args)

    def saved_state(self) -> list[list[bytes]]:
        return [] if self.followed is None else [_followed_record(self.followed)]


def followed_in(record: list[bytes]) -> Followed | None:
    return msgpack.decode(record[2], type=Followed) if record[2] else None


def _followed_record(followed: Followed | None) -> list[bytes]:
    return [COMMAND, FOLLOWED, b"" if followed is None else msgpack.encode(followed)]
