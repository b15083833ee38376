"""The records that a shard keeps in its log and snapshots, for a new primary to resume.

PREPARED   A participant's locks and effects.
FENCED     That prepare record's proxy may no longer abort it.
DECIDED    A commit, with the other shards that may not know of it yet.
FORGET     Removes all three.
KEPT       Events for a proxy, and how many earlier ones the proxy has acknowledged.
DROPPED    That proxy's events are gone, up to this number.
REFUSED    That proxy's slices must not run, up to this number.
"""

from collections import deque
from typing import Final

from msgspec import msgpack

from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Service
from slotwise.node.txn.messages import Prepared

COMMAND: Final = b"TXNLOG"
PREPARED: Final = b"PREPARED"
_FENCED: Final = b"FENCED"
_DECIDED: Final = b"DECIDED"
FORGET: Final = b"FORGET"
_KEPT: Final = b"KEPT"
_DROPPED: Final = b"DROPPED"
_REFUSED: Final = b"REFUSED"

# Each start of a proxy leaves a record. Beyond this many, the oldest without events goes.
_MOST_PROXIES: Final = 1024
_USUAL_KEEP_MS: Final = 15_000


class KeptEvents:
    """What a shard keeps for one run of one proxy."""

    def __init__(self) -> None:
        # Each with its number, oldest first. Only a primary looks inside.
        self.frames: deque[tuple[int, bytes]] = deque()
        self.last = 0
        self.acknowledged = 0
        self.dropped = 0
        self.refused = 0
        self.keep_ms = _USUAL_KEEP_MS

    def trim(self, number: int) -> None:
        while len(self.frames) > 0 and self.frames[0][0] <= number:
            self.frames.popleft()


class TxnRecords(Service):
    """A primary changes it through methods that also log; other copies through `replay`."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.prepared: dict[str, bytes] = {}
        self.fenced: dict[str, None] = {}
        self.decided: dict[str, list[str]] = {}
        self.kept: dict[bytes, KeptEvents] = {}

    def prepare(self, transaction: str, record: Prepared) -> None:
        self._write([COMMAND, PREPARED, transaction.encode(), msgpack.encode(record)])

    def prepared_records(self) -> dict[str, Prepared]:
        return {name: msgpack.decode(raw, type=Prepared) for name, raw in self.prepared.items()}

    def fence(self, transaction: str) -> None:
        if transaction not in self.fenced:
            self._write([COMMAND, _FENCED, transaction.encode()])

    def decide(self, transaction: str, shards: list[str]) -> None:
        self._write(_decided(transaction, shards))

    def forget(self, transactions: list[str]) -> None:
        self._write([COMMAND, FORGET] + [name.encode() for name in transactions])

    def keep(self, proxy: bytes, keep_ms: int, events: bytes) -> int:
        """Returns their number. A `keep_ms` of 0 leaves that as it was."""
        kept = self._kept_for(proxy)
        kept.keep_ms = keep_ms or kept.keep_ms
        self._write(_kept(proxy, kept, kept.last + 1, events))
        return kept.last

    def acknowledge(self, proxy: bytes, number: int) -> None:
        """The log hears of it with the proxy's next events."""
        kept = self.kept.get(proxy)
        if kept is not None and number > kept.acknowledged:
            kept.acknowledged = number
            kept.trim(number)

    def log_acknowledgement(self, proxy: bytes) -> bool:
        """If it covers all that proxy's events. Returns whether it does."""
        kept = self._kept_for(proxy)
        if kept.acknowledged == kept.last:
            self._write(_kept(proxy, kept, kept.last, b""))
        return kept.acknowledged == kept.last

    def has_kept_events(self) -> bool:
        return any(len(kept.frames) > 0 for kept in self.kept.values())

    def drop_kept(self, proxy: bytes) -> None:
        self._write([COMMAND, _DROPPED, proxy, b"%d" % self.kept[proxy].last])

    def refuse(self, proxy: bytes, number: int) -> None:
        if not self.is_refused(proxy, number):
            self._write([COMMAND, _REFUSED, proxy, b"%d" % number])

    def is_refused(self, proxy: bytes, number: int) -> bool:
        return proxy in self.kept and number <= self.kept[proxy].refused

    def replay(self, args: list[bytes]) -> None:
        """Ignores REPLIED, which release 0.1 logged for connections that have ended since."""
        kind = args[1]
        if kind == _KEPT:
            kept = self._kept_for(args[2])
            kept.last, kept.acknowledged, kept.keep_ms = int(args[3]), int(args[4]), int(args[5])
            kept.frames.append((kept.last, args[6]))
            kept.trim(kept.acknowledged)
        elif kind == PREPARED:
            self.prepared[args[2].decode()] = args[3]
        elif kind == _DECIDED:
            self.decided[args[2].decode()] = [shard.decode() for shard in args[3:]]
        elif kind == FORGET:
            for raw in args[2:]:
                name = raw.decode()
                self.prepared.pop(name, None)
                self.fenced.pop(name, None)
                self.decided.pop(name, None)
        elif kind == _FENCED:
            self.fenced[args[2].decode()] = None
        elif kind == _DROPPED:
            kept = self._kept_for(args[2])
            kept.dropped = kept.last = int(args[3])
            kept.trim(kept.dropped)
        elif kind == _REFUSED:
            self._kept_for(args[2]).refused = int(args[3])

    def saved_state(self) -> list[list[bytes]]:
        state = [[COMMAND, PREPARED, name.encode(), raw] for name, raw in self.prepared.items()]
        state += [[COMMAND, _FENCED, name.encode()] for name in self.fenced]
        state += [_decided(name, shards) for name, shards in self.decided.items()]
        for proxy, kept in self.kept.items():
            state.append([COMMAND, _DROPPED, proxy, b"%d" % kept.dropped])
            state.append([COMMAND, _REFUSED, proxy, b"%d" % kept.refused])
            # An acknowledged frame stands for the last number, and goes as it is replayed.
            frames = list(kept.frames) or [(kept.acknowledged, b"")] * (kept.last > kept.dropped)
            state += [_kept(proxy, kept, number, events) for number, events in frames]
        return state

    def clear_state(self) -> None:
        self.prepared, self.fenced, self.decided, self.kept = {}, {}, {}, {}

    def _write(self, args: list[bytes]) -> None:
        self.replay(args)
        self.engine.space.effect_buffer.add(0, args)

    def _kept_for(self, proxy: bytes) -> KeptEvents:
        kept = self.kept.get(proxy)
        if kept is None:
            if len(self.kept) >= _MOST_PROXIES:
                unused = (name for name, each in self.kept.items() if len(each.frames) == 0)
                self.kept.pop(next(unused, b""), None)
            kept = self.kept[proxy] = KeptEvents()
        return kept


def _decided(transaction: str, shards: list[str]) -> list[bytes]:
    return [COMMAND, _DECIDED, transaction.encode()] + [shard.encode() for shard in shards]


def _kept(proxy: bytes, kept: KeptEvents, number: int, events: bytes) -> list[bytes]:
    numbers = [b"%d" % number, b"%d" % kept.acknowledged, b"%d" % kept.keep_ms]
    return [COMMAND, _KEPT, proxy] + numbers + [events]
