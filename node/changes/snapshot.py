"""Takes a snapshot of every shard at one instant, and joins them into one RDB file as they arrive.

`exports` says how the instant is fixed. A failure until then is retried, and a later one is raised.
"""

from collections.abc import Callable
from typing import Final, cast

from slotwise.cluster.ranges import ALL_SLOTS, bits_of
from slotwise.node.changes.messages import Layout, Mark, VersionedConfiguration
from slotwise.node.changes.steps import Failure, Request, Steps, checked, unpacked
from slotwise.node.changes.types import Position, ShardPosition, Start
from slotwise.node.rdb import format

_SNAPSHOT: Final = b"SNAPSHOT"
_HEADER_SIZE: Final = 9
_TRAILER_SIZE: Final = 9
_WITHIN_RECORD: Final = 0
_AT_END: Final = 2
# The most that a stalled reader delays writes. It doubles each time that it proves too short.
_FIRST_PAUSE_MS: Final = 100
_LONGEST_PAUSE_MS: Final = 1600
_RETRY_MICROSECONDS: Final = 10_000_000


class _ShardFile:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.keys = 0
        self._has_begun = False
        self.boundary = 1
        self._checksum = 0

    def records_in(self, reply: object) -> bytes:
        if not isinstance(checked(self.request, reply), list):
            raise Failure(self.request.place, "the snapshot ended early")
        self.keys, data, self.boundary = cast(tuple[int, bytes, int], reply)
        if self.boundary == _AT_END:
            data, trailer = data[:-_TRAILER_SIZE], data[-_TRAILER_SIZE:]
        self._checksum = format.checksum(data, self._checksum)
        if self.boundary == _AT_END and trailer != _trailer(self._checksum):
            raise Failure(self.request.place, "the snapshot arrived damaged")
        if data and not self._has_begun:
            self._has_begun, data = True, data[_HEADER_SIZE:]
        return data


class ClusterSnapshot:
    def __init__(
        self, clock: Callable[[], int], stream: str = "", with_configuration: bool = False
    ) -> None:
        """`clock` gives Unix microseconds. With a `stream`, its changes can be followed."""
        self.expected_keys = 0
        self.layout: Layout | None = None
        self._clock = clock
        self._stream = stream
        self._with_configuration = with_configuration
        self._shards: list[Request] = []
        self._files: list[_ShardFile] = []
        self._pause_ms = _FIRST_PAUSE_MS
        self._header = b""
        self._checksum = 0

    @property
    def keys(self) -> int:
        return sum(file.keys for file in self._files)

    def run(self, write: Callable[[bytes], object]) -> Steps[Start]:
        """Raises Failure."""
        gives_up_at = self._clock() + _RETRY_MICROSECONDS
        while True:
            try:
                position, configuration = yield from self._begin()
                break
            except Failure as failure:
                yield self._to_all(b"CLOSE")
                # Until the user's address has answered once, it is more likely wrong than down.
                if failure.is_lasting or self.layout is None or self._clock() > gives_up_at:
                    raise
            yield []
        try:
            yield from self._download(write)
        except Failure:
            yield self._to_all(b"CLOSE")
            raise
        yield self._to_all(b"CLOSE")
        return Start(position, self.keys, configuration.value if configuration else None)

    def _begin(self) -> Steps[tuple[Position, VersionedConfiguration | None]]:
        layout = yield from self._find_shards()
        # So that connecting does not prolong the hold.
        yield from self._ask_all(b"CLOSE")
        yield from self._ask_all(b"HOLD")
        options = [b"PAUSE", b"%d" % self._pause_ms] if len(self._shards) > 1 else []
        options += [b"FOLLOW"] if self._stream else []
        requests = self._to_all(b"BEGIN", b"NOFUNCTIONS", *options)
        requests[0].args[2] = b"FUNCTIONS"
        began = self._clock()
        counts = list(map(checked, requests, (yield requests)))
        time = self._clock()
        if time - began > 500 * self._pause_ms:
            self._pause_ms = min(2 * self._pause_ms, _LONGEST_PAUSE_MS)
        requests = self._to_all(b"RELEASE")
        replies = yield requests
        marks = [unpacked(*pair, Mark) for pair in zip(requests, replies, strict=True)]
        self._check(marks, layout)
        self.expected_keys = sum(cast(list[int], counts))
        self._header = max(mark.header for mark in marks)
        found = None
        if self._with_configuration:
            request = self._to_all(b"CONFIG", b"-1")[0]
            found = unpacked(request, (yield [request])[0], VersionedConfiguration)
        shards = {mark.shard: ShardPosition(mark.cursor, mark.slots) for mark in marks}
        libraries, version = marks[0].libraries, found.version if found else -1
        where = self._stream, layout.cluster, layout.epoch
        return Position(time, *where, shards, libraries, version), found

    def _find_shards(self) -> Steps[Layout]:
        """From the user's address, or from the members if that does not answer."""
        requests = [Request(None, [_SNAPSHOT, b"SHARDS"])]
        try:
            layout = unpacked(requests[0], (yield requests)[0], Layout)
        except Failure as failure:
            if failure.is_lasting or self.layout is None:
                raise
            requests = [requests[0]._replace(place=place) for place in self.layout.members]
            replies = yield requests
            pairs = [pair for pair in zip(requests, replies, strict=True) if type(pair[1]) is bytes]
            found = [self.layout, *(unpacked(*pair, Layout) for pair in pairs)]
            ours = [each for each in found if each.cluster == found[0].cluster]
            layout = max(ours, key=lambda each: each.epoch)
        self.layout = layout
        # A vacant shard has no keys, but may get some. The first must have the functions.
        views = sorted(layout.shards.items(), key=lambda pair: not pair[1].has_slots)
        self._shards = [
            Request(view.primary, [], shard)
            for shard, view in views
            if self._stream or not view.is_vacant
        ]
        if not self._shards:
            raise Failure(None, "the cluster does not serve every slot")
        return layout

    def _check(self, marks: list[Mark], layout: Layout) -> None:
        counted = sum(last + 1 - first for mark in marks for first, last in mark.slots)
        served = bits_of(edges for mark in marks for edges in mark.slots)
        if any(
            mark.shard != request.shard or not mark.layout.shards.keys() <= layout.shards.keys()
            for mark, request in zip(marks, self._shards, strict=True)
        ):
            raise Failure(None, "the cluster's shards keep changing")
        if served != ALL_SLOTS or counted != served.bit_count():
            raise Failure(None, "the cluster does not serve every slot")

    def _download(self, write: Callable[[bytes], object]) -> Steps[None]:
        """All at once, since a primary keeps old values until its snapshot has been read. Each
        piece names its database, so pieces can be mixed wherever a record ends."""
        self._files = [_ShardFile(request) for request in self._to_all(b"READ", b"BOUNDARY")]
        self._write(write, self._header)
        while files := [file for file in self._files if file.boundary != _AT_END]:
            replies = yield [file.request for file in files]
            pieces = [file.records_in(reply) for file, reply in zip(files, replies, strict=True)]
            for file, piece in zip(files, pieces, strict=True):
                self._write(write, piece)
                while file.boundary == _WITHIN_RECORD:
                    self._write(write, file.records_in((yield [file.request])[0]))
        write(_trailer(self._checksum))

    def _write(self, write: Callable[[bytes], object], data: bytes) -> None:
        self._checksum = format.checksum(data, self._checksum)
        write(data)

    def _to_all(self, *args: bytes) -> list[Request]:
        return [shard._replace(args=[_SNAPSHOT, *args]) for shard in self._shards]

    def _ask_all(self, *args: bytes) -> Steps[None]:
        requests = self._to_all(*args)
        for request, reply in zip(requests, (yield requests), strict=True):
            checked(request, reply)


def _trailer(checksum_so_far: int) -> bytes:
    end = bytes([format.END])
    return end + format.checksum(end, checksum_so_far).to_bytes(8, "little")
