"""Fetches every shard's log in rounds, wherever its primary is, and hands it to the merge.

A request names the last frame that the reader has, so nodes keep nothing for it, and any request
may be sent again to any primary. Answers bring newer maps along. While a shard does not answer,
each round also asks one more member for the map.
"""

from collections import deque
from collections.abc import Callable
from typing import Final

from msgspec import msgpack
from msgspec.structs import replace

from slotwise.cluster.map import Address
from slotwise.node.changes.merge import NO_ROUND, Merge, Round, ShardLog, name_of
from slotwise.node.changes.messages import Fetch, Fetched, Layout, VersionedConfiguration
from slotwise.node.changes.steps import Failure, Request, Steps, unpacked
from slotwise.node.changes.types import Batch, Change, Gap, Position, ShardPosition
from slotwise.node.storage.frames import BadFrame, FrameParser

_SNAPSHOT: Final = b"SNAPSHOT"
# With this much left to fetch, the next round follows at once.
_BEHIND: Final = 256 * 1024
# Other shards' logs may still name a shard that has left.
_DEPARTED_KEPT: Final = 64
_MOST_CONFIGURATIONS: Final = 64


class _Unfinished:
    """The start of a frame. Copies differ in their headers, so only the same node can finish it."""

    def __init__(self, place: Address | None, offset: int) -> None:
        self.place = place
        self.parser = FrameParser(offset)
        self.end = offset


class Follower:
    def __init__(
        self,
        clock: Callable[[], int],
        position: Position,
        layout: Layout | None = None,
        with_configuration: bool = False,
    ) -> None:
        """`clock` gives Unix microseconds."""
        self.layout: Layout | None = None
        self._clock = clock
        self._start = position
        self._merge = Merge(position)
        self._epoch = position.epoch
        self._round = NO_ROUND
        self._unfinished: dict[str, _Unfinished] = {}
        self._obstacle = ""
        self._is_lost = self._is_behind = False
        self._gap: Gap | None = None
        self._with_configuration = with_configuration
        # That of the last one that was delivered, and those that wait for their time.
        self._version = position.configuration_version
        self._configurations: deque[tuple[Round, VersionedConfiguration]] = deque(
            maxlen=_MOST_CONFIGURATIONS
        )
        if layout is not None and layout.cluster == position.cluster:
            self._adopt(layout)

    def read(self) -> Steps[Batch]:
        """One round. Raises Gap once all before it has been delivered, or a lasting Failure."""
        if self._gap is not None:
            raise self._gap
        if not self._is_behind and self._round != NO_ROUND:
            yield []
        changes: list[Change] = []
        try:
            yield from self._fetch()
            while (change := self._merge.next()) is not None:
                self._add_configurations(changes, change.time, NO_ROUND)
                changes.append(change)
        except Gap as gap:
            self._gap = gap
            if not changes:
                raise
        merge = self._merge
        horizon = NO_ROUND if self._gap else merge.horizon()
        self._add_configurations(changes, 0, horizon)
        merge.time = max(merge.time, horizon.time)
        self._is_behind = self._is_behind or any(log.is_full for log in merge.logs.values())
        self._is_behind = self._is_behind and not self._obstacle
        return Batch(changes, self._position(), horizon.time, self._obstacle)

    def _fetch(self) -> Steps[None]:
        self._round = round = Round(self._round.number + 1, self._clock())
        views = self.layout.shards if self.layout else {}
        logs = [log for log in self._merge.logs.values() if log.id in views and not log.is_full]
        fetches = [self._request_for(log, views[log.id].primary) for log in logs]
        others = self._other_requests(fetches)
        replies = yield fetches + others
        self._obstacle, self._is_lost, self._is_behind = "", False, False
        for request, reply in zip(fetches + others, replies, strict=True):
            try:
                self._take(round, request, reply)
            except Failure as failure:
                if failure.is_lasting:
                    raise
                self._failed(round, request, failure)

    def _request_for(self, log: ShardLog, place: Address | None) -> Request:
        unfinished, extra = self._unfinished.get(log.id), 0
        if unfinished is not None and unfinished.place == place:
            extra = unfinished.end - unfinished.parser.offset
        elif unfinished is not None:
            del self._unfinished[log.id]
            log.forget_ends()
        epoch = self.layout.epoch if self.layout else -1
        fetch = Fetch(self._start.stream, log.id, log.fetched, extra, epoch)
        return Request(place, [_SNAPSHOT, b"CHANGES", msgpack.encode(fetch)], log.id)

    def _other_requests(self, fetches: list[Request]) -> list[Request]:
        requests = []
        if self._is_lost or not fetches:
            places = [None, *(self.layout.members if self.layout else ())]
            place = places[self._round.number % len(places)]
            requests.append(Request(place, [_SNAPSHOT, b"SHARDS"]))
        if self._with_configuration and fetches:
            known = self._configurations[-1][1].version if self._configurations else self._version
            place = fetches[self._round.number % len(fetches)].place
            requests.append(Request(place, [_SNAPSHOT, b"CONFIG", b"%d" % known]))
        return requests

    def _take(self, round: Round, request: Request, reply: object) -> None:
        if request.args[1] == b"CHANGES":
            self._take_log(round, request, unpacked(request, reply, Fetched))
        elif request.args[1] == b"SHARDS":
            layout = unpacked(request, reply, Layout)
            if layout.cluster == self._start.cluster:
                self._adopt(layout)
            elif request.place is None:
                raise Gap("the address now leads to another cluster")
        elif reply is not None:
            self._configurations.append((round, unpacked(request, reply, VersionedConfiguration)))

    def _take_log(self, round: Round, request: Request, fetched: Fetched) -> None:
        log = self._merge.logs[request.shard]
        if fetched.layout is not None:
            self._adopt(fetched.layout)
        if fetched.gap:
            raise Gap(f"{name_of(log.id)} {fetched.gap}")
        new = _Unfinished(request.place, fetched.start)
        unfinished = self._unfinished.setdefault(log.id, new)
        unfinished.parser.feed(fetched.data)
        unfinished.end += len(fetched.data)
        try:
            log.add(round, fetched.start, list(iter(unfinished.parser.next, None)), fetched.end)
        except BadFrame as error:
            raise Gap(f"the log of {name_of(log.id)} cannot be read: {error}") from None
        self._is_behind |= bool(fetched.data) and fetched.end - unfinished.end > _BEHIND

    def _failed(self, round: Round, request: Request, failure: Failure) -> None:
        if request.args[1] == b"SHARDS" and self.layout is None:
            self._obstacle = str(failure)
        if request.args[1] != b"CHANGES":
            return
        log, self._is_lost = self._merge.logs[request.shard], True
        self._unfinished.pop(log.id, None)
        log.forget_ends()
        view = self.layout.shards.get(log.id) if self.layout else None
        if view is not None and view.is_vacant and not (log.slots or log.prepared or log.queue):
            # It has no writes to offer, so the others need not wait for it.
            log.complete = round
        else:
            self._obstacle = f"{name_of(log.id)} cannot be read: {failure}"

    def _adopt(self, layout: Layout) -> None:
        if self.layout is not None and layout.epoch <= self.layout.epoch:
            return
        self.layout = layout
        if layout.epoch < self._epoch:
            self._is_lost = True
            return
        self._epoch, logs = layout.epoch, self._merge.logs
        for shard in layout.shards:
            if shard not in logs:
                logs[shard] = ShardLog(shard, ShardPosition())
        for log in logs.values():
            log.has_left = log.id not in layout.shards
        departed = [log for log in logs.values() if log.has_left and not (log.queue or log.slots)]
        for log in departed[:-_DEPARTED_KEPT]:
            del logs[log.id]

    def _add_configurations(self, changes: list[Change], time: int, horizon: Round) -> None:
        """Those that were made by `time`, or were fetched by the round `horizon`."""
        while self._configurations:
            round, found = self._configurations[0]
            changed_at = min(found.changed_at or round.time, round.time)
            if changed_at > time and round > horizon:
                return
            self._configurations.popleft()
            self._version = found.version
            earliest = changes[-1].time if changes else self._start.time
            changes.append(Change(max(changed_at, earliest), [], found.value))
            self._merge.time = max(self._merge.time, changes[-1].time)

    def _position(self) -> Position:
        merge = self._merge
        self._start = replace(
            self._start,
            time=merge.time,
            epoch=self._epoch,
            shards={name: log.position() for name, log in merge.logs.items()},
            libraries=merge.functions.libraries,
            configuration_version=self._version,
        )
        return self._start
