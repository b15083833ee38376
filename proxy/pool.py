"""The shards and nodes as the map gives them, and the proxy's streams to them."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import TYPE_CHECKING, Final

from slotwise.cluster.map import ClusterMap
from slotwise.cluster.slots import SLOT_COUNT
from slotwise.node.engine.interfaces import Clock
from slotwise.node.wire.interfaces import Outlet, Receiver
from slotwise.proxy.one_shots import OneShotDriver
from slotwise.proxy.request import ANY_SHARD, NAMED_PLACE, NodeRun, Request
from slotwise.proxy.scripts import KnownScripts
from slotwise.proxy.stream import StreamListener, Upstream

if TYPE_CHECKING:
    from slotwise.proxy.pipeline import Pipeline
    from slotwise.proxy.session import Session

# Connects to a host and port for the receiver, and then gives it the outlet. If that fails, it
# calls the receiver's `closed`. It does neither before it returns.
Dial = Callable[[str, int, Receiver, Callable[[Outlet], None]], None]

_RETRY_SECONDS: Final = 0.02


class Pool:
    def __init__(self, clock: Clock, dial: Dial, listener: str, proxy_id: bytes) -> None:
        self.dial = dial
        # It names this run of the proxy.
        self.id = proxy_id
        self.now = clock.steady()
        # Set once the proxy is stopping.
        self.is_draining = False
        self.keeps_order = True
        self.hold_seconds = 0.0
        self.map: ClusterMap | None = None
        # For each slot, its shard's stream.
        self.owners: list[Upstream | None] = [None] * SLOT_COUNT
        # Those that are up: nodes by their ids, and primaries by `shard_place`.
        self.places: dict[str, NodeRun] = {}
        # The streams of the shards that have slots.
        self.shards: list[Upstream] = []
        # By place. A node gets one when it is first needed.
        self.streams: dict[str, Upstream] = {}
        self.scripts = KnownScripts()
        self.one_shots = OneShotDriver(self)
        self.stream_listener = StreamListener()
        self.scheduled: list[Pipeline] = []
        # How many times a request was to be sent again.
        self.retries = 0
        self._clock = clock
        self._listener = listener
        self._last_number = 0
        self._paused: list[Pipeline] = []
        self._retry_at = self._flush_at = inf

    def follow(self, cluster: ClusterMap) -> None:
        self.read_clock()
        self.map, self.places, self.shards = cluster, self._find_nodes(cluster), []
        self.owners = [None] * SLOT_COUNT
        old = self.streams
        self.streams = {place: old[place] for place in old if place in self.places}
        for shard in cluster.shards:
            place = shard_place(shard.id)
            stream = self.streams[place] = old.get(place) or Upstream(self, shard.id)
            if shard.primary in self.places:
                self.places[place] = self.places[shard.primary]
            if len(shard.slots) > 0:
                self.shards.append(stream)
            for first, last in shard.slots:
                self.owners[first : last + 1] = [stream] * (last + 1 - first)
        for place, stream in self.streams.items():
            stream.follow(self.places.get(place))
        for place, stream in old.items():
            if place not in self.streams:
                stream.end()
        self.retry_now()

    def stream_for(self, request: Request) -> Upstream | None:
        if request.slot >= 0:
            return self.owners[request.slot]
        if request.slot == ANY_SHARD:
            stream = self._any_shard()
        elif request.place in self.places and request.place not in self.streams:
            stream = self._stream_to(self.places[request.place])
        else:
            stream = self.streams.get(request.place)
        if stream is None or stream.node is None or stream.is_open or request.needs_leader:
            return stream
        return self._stream_to(stream.node)

    def may_come_up(self, request: Request) -> bool:
        """Whether a request that has no stream ready is worth holding."""
        return request.slot != NAMED_PLACE or request.place in self.streams

    def next_number(self) -> int:
        """For a run or a transaction."""
        self._last_number += 1
        return self._last_number

    def read_clock(self) -> float:
        self.now = self._clock.steady()
        return self.now

    def time_at(self, streams: list[Upstream]) -> int:
        """Unix milliseconds by the nodes' clocks, when what is sent now can have reached them."""
        offset = -inf
        for stream in streams:
            offset = max(offset, stream.clock_offset)
        return int((self.now + offset) * 1000.0)

    def introduce_again(self, session: Session) -> None:
        for stream in self.streams.values():
            if session.id in stream.clients:
                stream.open_client(session, False)

    def close_client(self, session: Session) -> None:
        for stream in self.streams.values():
            if session.id in stream.clients:
                stream.clients[session.id].close()

    def retry_later(self, pipeline: Pipeline) -> None:
        self._paused.append(pipeline)
        self.tick_soon()

    def retry_now(self) -> None:
        self.tick_soon(0.0)

    def tick_soon(self, seconds: float = _RETRY_SECONDS) -> None:
        self._retry_at = min(self._retry_at, self.now + seconds)

    def flush_by(self, when: float) -> None:
        self._flush_at = min(self._flush_at, when)

    def finish_turn(self) -> float:
        """Send what the turn has gathered. Returns the seconds until it must be called again."""
        now = self.read_clock()
        if now >= self._retry_at:
            self._tick()
        if now >= self.one_shots.check_at:
            self.one_shots.check()
        while len(self.scheduled) > 0:
            scheduled, self.scheduled = self.scheduled, []
            for pipeline in scheduled:
                pipeline.advance()
        self.one_shots.launch()
        if now >= self._flush_at:
            self._flush_at = inf
            for stream in self.streams.values():
                if now >= stream.flush_at:
                    stream.flush()
                self._flush_at = min(self._flush_at, stream.flush_at)
        return min(min(self._retry_at, self._flush_at), self.one_shots.check_at) - now

    def _tick(self) -> None:
        self._retry_at = inf
        for stream in list(self.streams.values()):
            stream.tick()
        paused, self._paused = self._paused, []
        for pipeline in paused:
            pipeline.unpause()

    def _any_shard(self) -> Upstream | None:
        found = None
        for stream in self.shards:
            if stream.is_open and stream.overdue == 0:
                return stream
            if stream.node is not None and (found is None or stream.is_open):
                found = stream
        return found

    def _stream_to(self, node: NodeRun) -> Upstream:
        if node.id not in self.streams:
            self.streams[node.id] = Upstream(self, "")
            self.streams[node.id].follow(node)
        return self.streams[node.id]

    def _find_nodes(self, cluster: ClusterMap) -> dict[str, NodeRun]:
        nodes: dict[str, NodeRun] = {}
        for member in cluster.members.values():
            if member.boot != 0 and not member.failed:
                node, address = self.places.get(member.id), member.address(self._listener)
                if node is None or node.boot != member.boot:
                    node = NodeRun(member.id, member.boot, address.host, address.port)
                nodes[member.id] = node
        return nodes


def shard_place(shard_id: str) -> str:
    return f"shard {shard_id}"
