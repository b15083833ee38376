"""A primary's side of the change stream: it serves its log, and keeps the shard followed.

    not followed   The log has no stream records, and is kept only for replicas.
    followed       From a reader's request until a day after the last, or from a slot move's Seal
                   that a followed shard has sent. The state is in the log, so every copy has it.

Invariants:
- A reader gets only committed bytes, and only those that continue the frame that it has.
- It holds nothing for a reader. Old log is kept within the same bound as for an absent replica.
- A followed shard logs its slots before it logs any write to them.
"""

import zlib
from math import inf
from typing import Final

from msgspec import msgpack
from msgspec.structs import replace

from slotwise.cluster.map import Shard, SlotRanges
from slotwise.cluster.ranges import bits_of
from slotwise.node.access.users import Access
from slotwise.node.changes.messages import (
    EVERY_SLOT,
    NO_LOG,
    STANDALONE,
    Fetch,
    Fetched,
    Layout,
    VersionedConfiguration,
)
from slotwise.node.changes.types import Configuration, Cursor
from slotwise.node.clustering.topology import Topology
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Service
from slotwise.node.migration.round_log import RoundLog
from slotwise.node.replication.role import RoleListener
from slotwise.node.storage.frames import HEADER_SIZE, read_header
from slotwise.node.storage.log import Log
from slotwise.node.storage.storage import Storage
from slotwise.node.storage.stream_records import Followed
from slotwise.node.wire.errors import Code, CommandError, Refusal

NOT_PRIMARY: Final = Refusal(Code.TRYAGAIN, "This node does not lead that shard")
_NO_MAP: Final = Refusal(Code.CLUSTERDOWN, "This node is not in a cluster yet")
_LOG_IS_CLOSED: Final = Refusal(Code.TRYAGAIN, "The log cannot be written just now")

_PIECE_SIZE: Final = 2**20
_FOLLOWED_MS: Final = 24 * 3600 * 1000
_RENEWAL_MS: Final = 3600 * 1000
# An emptied shard stays in the map for readers that have yet to fetch its last frames: so long
# after their last request, and briefly after they have, so that they can save their positions.
_PATIENCE_SECONDS: Final = 30.0
_GRACE_SECONDS: Final = 1.0
# A reader of the last primary, or of a snapshot, may take this long to make itself known.
_ARRIVAL_SECONDS: Final = 5.0
_MOST_READERS: Final = 64


class ChangeFeed(Service):
    def __init__(
        self,
        engine: Engine,
        storage: Storage | None,
        topology: Topology,
        round_log: RoundLog,
        access: Access,
    ) -> None:
        """Make it before the `Migrator`, which must hear of a new map or role later than this."""
        super().__init__(engine)
        self.role = _Role(self)
        self._storage = storage
        self._topology = topology
        self._round_log = round_log
        self._access = access
        # By stream: when it last asked, and since when it has had the log up to `_slots_at`.
        self._readers: dict[str, tuple[float, float]] = {}
        self._slots_at = 0
        self._expects_reader_until = -inf
        topology.listeners.append(lambda _: self.review())

    def led_shard(self) -> tuple[str, SlotRanges] | None:
        """Its id and slots. A standalone node is one shard without an id."""
        if not self._topology.is_enabled:
            return "", EVERY_SLOT
        shard = self._topology.my_shard if self.role.is_leading else None
        return (shard.id, shard.slots) if shard else None

    def layout(self, listener: str) -> Layout:
        if not self._topology.is_enabled:
            return STANDALONE
        cluster = self._topology.map or self._topology.last_known
        if cluster is None:
            raise _NO_MAP.again()
        return Layout.of(cluster, listener)

    def configuration(self, known: int) -> VersionedConfiguration | None:
        """None unless it is newer than that version."""
        cluster = self._topology.map
        if self._topology.is_enabled and cluster is None:
            raise _NO_MAP.again()
        if cluster is not None and cluster.config.version <= known:
            return None
        entries = cluster.config.users if cluster else {}
        entries = entries or self._access.as_entries()
        users = {name: entry.rules for name, entry in entries.items() if entry.rules}
        if cluster is None:
            version = zlib.crc32(msgpack.encode(sorted(users.items())))
            found = VersionedConfiguration(version, 0, Configuration(users, {}))
            return None if version == known else found
        config = cluster.config
        settings = config.node_settings | config.proxy_settings
        value = Configuration(users, {name: entry.value for name, entry in settings.items()})
        changed_at = 1000 * config.recent_times[-1] if config.recent_times else 0
        return VersionedConfiguration(config.version, changed_at, value)

    def mark(self) -> Cursor:
        """End the turn's frame with a record that makes the shard followed, and return it."""
        storage, log = self._open_log()
        offset = log.end
        self._follow(storage)
        self.expect_reader()
        self.engine.outbox.flush()
        cursor = _cursor_at(log, offset) if storage.writer.log is log else None
        if cursor is None or cursor.end != log.end:
            raise _LOG_IS_CLOSED.again()
        return cursor

    def fetch(self, request: Fetch, listener: str) -> Fetched:
        led = self.led_shard()
        if led is None or led[0] != request.shard:
            raise NOT_PRIMARY.again()
        storage, log = self._open_log()
        followed = storage.writer.stream_records.followed
        if followed is None or followed.until - self.engine.space.now < _FOLLOWED_MS - _RENEWAL_MS:
            followed = self._follow(storage)
        # The reader may be waiting for a transaction's outcome.
        self.engine.outbox.end_deferral()
        cluster, cursor = self._topology.map, request.cursor
        layout = self.layout(listener) if cluster and cluster.epoch > request.epoch else None
        first = followed.empty_at if cursor is None else cursor.offset
        if first < log.start:
            return Fetched(0, b"", 0, layout, "has dropped the log that is needed")
        if cursor is not None and _cursor_at(log, first) != cursor:
            return Fetched(0, b"", 0, layout, "no longer has writes that it had committed")
        start = first if cursor is None else cursor.end
        offset, writer = start + request.extra, storage.writer
        size = min(writer.gate.committed(), writer.settled, offset + _PIECE_SIZE) - offset
        data = log.read(offset, size) if size > 0 else b""
        self._note_reader(request.stream, offset + len(data))
        return Fetched(start, data, log.end, layout)

    def is_awaited(self) -> bool:
        """Whether a reader would meet a gap if this shard left the map now."""
        now = self.engine.clock.steady()
        return now < self._expects_reader_until or any(
            now < min(asked_at + _PATIENCE_SECONDS, reached_at + _GRACE_SECONDS)
            for asked_at, reached_at in self._readers.values()
        )

    def expect_reader(self) -> None:
        if self._storage is not None and self._storage.writer.stream_records.followed:
            self._expects_reader_until = self.engine.clock.steady() + _ARRIVAL_SECONDS

    def tick(self) -> None:
        self.review()

    def review(self) -> None:
        """Log any change of the shard's slots, and the end of being followed."""
        storage = self._storage
        followed = storage.writer.stream_records.followed if storage else None
        if storage is None or followed is None or storage.is_loading:
            return
        if (led := self.led_shard()) is None:
            return
        records, (shard, slots) = storage.writer.stream_records, led
        if followed.shard != shard or followed.until < self.engine.space.now:
            records.set_followed(None)
        elif followed.slots != slots:
            round = self._round_log.round
            kept = bits_of(slots) | bits_of(round.slots if round else ())
            has_dropped = bool(bits_of(followed.slots) & ~kept)
            records.set_followed(replace(followed, slots=slots, has_dropped_slots=has_dropped))
            self._slots_at = storage.writer.end
            self._readers = {name: (times[0], inf) for name, times in self._readers.items()}

    def _open_log(self) -> tuple[Storage, Log]:
        storage = self._storage
        if storage is None or not storage.is_logged:
            raise CommandError(NO_LOG)
        if storage.writer.log is None or storage.writer.error is not None:
            raise _LOG_IS_CLOSED.again()
        return storage, storage.writer.log

    def _follow(self, storage: Storage) -> Followed:
        if (led := self.led_shard()) is None:
            raise NOT_PRIMARY.again()
        until = self.engine.space.now + _FOLLOWED_MS
        return storage.writer.stream_records.follow(*led, until, storage.writer.end)

    def _note_reader(self, stream: str, offset: int) -> None:
        now = self.engine.clock.steady()
        _, reached_at = self._readers.pop(stream, (now, inf))
        self._readers[stream] = now, min(reached_at, now) if offset > self._slots_at else inf
        if len(self._readers) > _MOST_READERS:
            del self._readers[next(iter(self._readers))]


class _Role(RoleListener):
    def __init__(self, feed: ChangeFeed) -> None:
        self.is_leading = False
        self._feed = feed

    def started_leading(self, shard: Shard) -> None:
        self.is_leading = True
        self._feed.review()
        self._feed.expect_reader()

    def stopped_leading(self) -> None:
        self.is_leading = False


def _cursor_at(log: Log, offset: int) -> Cursor | None:
    frame = read_header(log.read(offset, HEADER_SIZE), 0, offset) if offset < log.end else None
    return Cursor(frame.term, offset, frame.end(), frame.checksum) if frame else None
