"""The nodes as the map gives them, and the proxy's connections to them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from mypy_extensions import i64

from slotwise.cluster.map import ClusterMap
from slotwise.cluster.slots import SLOT_COUNT
from slotwise.node.engine.interfaces import Clock
from slotwise.node.wire.interfaces import Outlet, Receiver
from slotwise.proxy.request import ANY_SHARD, NAMED_PLACE, NodeRun, Request
from slotwise.proxy.scripts import KnownScripts
from slotwise.proxy.upstream import OPEN_LOGIN, LoginRoute, Route, Upstream

if TYPE_CHECKING:
    from slotwise.proxy.pipeline import Pipeline
    from slotwise.proxy.session import Session

# Connects to a host and port for the receiver, and then gives it the outlet. If that fails, it
# calls the receiver's `closed`. It does neither before it returns.
Dial = Callable[[str, int, Receiver, Callable[[Outlet], None]], None]

_RETRY_SECONDS: Final = 0.02
_LINGER_SECONDS: Final = 0.005
_LONG_SCRIPT_SECONDS: Final = 0.05
_IDLE_SECONDS: Final = 30.0
_DRAIN_SECONDS: Final = 2.0
_SWEEP_SECONDS: Final = 5.0


class Pool:
    def __init__(self, clock: Clock, dial: Dial, listener: str) -> None:
        self.dial = dial
        self.now = clock.steady()
        # Set once the proxy is stopping.
        self.is_draining = False
        self.keeps_order = True
        self.hold_seconds = 0.0
        self.map: ClusterMap | None = None
        # Incremented with each new map.
        self.generation: i64 = 0
        # For each slot, its primary while that is up.
        self.owners: list[NodeRun | None] = [None] * SLOT_COUNT
        # Those that are up: nodes by their ids, and primaries by `shard_place`.
        self.places: dict[str, NodeRun] = {}
        # Those that are up and have slots.
        self.primaries: list[NodeRun] = []
        self.login_route = LoginRoute(OPEN_LOGIN, False, 0)
        self.scripts = KnownScripts()
        # The connections with a script in flight, oldest first: its start time and its slot.
        self.scripting: dict[Upstream, tuple[float, int]] = {}
        self._routes: dict[tuple[tuple[bytes, ...], bool, int], Route] = {}
        # How many clients have a pipeline open that writes and hops between shards.
        self.hopping: i64 = 0
        self.unflushed: list[Upstream] = []
        self.scheduled: list[Pipeline] = []
        self._clock = clock
        self._listener = listener
        # Not a set, whose order would differ between replays of a simulated run.
        self._upstreams: dict[Upstream, None] = {}
        self._paused: list[Pipeline] = []
        self._retry_at = 0.0
        self._lingering: list[Session] = []
        self._flush_at = 0.0
        self._sweep_at = 0.0

    def follow(self, cluster: ClusterMap) -> None:
        self.map = cluster
        self.generation += 1
        self.places = self._find_peers(cluster)
        self.primaries = []
        owners: list[NodeRun | None] = [None] * SLOT_COUNT
        for shard in cluster.shards:
            if peer := self.places.get(shard.primary):
                self.places[shard_place(shard.id)] = peer
                if len(shard.slots) > 0:
                    self.primaries.append(peer)
                for first, last in shard.slots:
                    owners[first : last + 1] = [peer] * (last + 1 - first)
        self.owners = owners
        # A node that merely lost its role, its slots or its membership answers what is outstanding.
        for upstream in list(self._upstreams):
            peer = upstream.peer
            if peer.id not in cluster.members:
                peer.left_at = peer.left_at or self.now
            elif self.places.get(peer.id) is not peer:
                upstream.abort()
        self.retry_now()

    def route(self, login: list[bytes], resp3: bool, db: int) -> Route:
        key = (tuple(login), resp3, db)
        route = self._routes.get(key)
        if route is None:
            route = self._routes[key] = Route(login, resp3, db)
        return route

    def peer_for(self, request: Request) -> NodeRun | None:
        if request.slot >= 0:
            return self.owners[request.slot]
        if request.slot == ANY_SHARD:
            return self.primaries[0] if len(self.primaries) > 0 else None
        return self.places.get(request.place)

    def slot_of_a_long_script(self) -> int:
        """Negative if no script has been in flight for long."""
        for since, slot in self.scripting.values():
            return slot if self.now - since > _LONG_SCRIPT_SECONDS else -1
        return -1

    def may_come_up(self, request: Request) -> bool:
        """Whether a request that has no peer now is worth holding."""
        if request.slot != NAMED_PLACE or self.map is None:
            return True
        return request.place in [shard_place(shard.id) for shard in self.map.shards]

    def connection(self, route: Route, peer: NodeRun, is_private: bool) -> Upstream:
        if is_private:
            idle = route.idle.get(peer)
            return idle.pop() if idle else self._open(route, peer, True)
        upstream = route.shared.get(peer)
        if upstream is None:
            upstream = route.shared[peer] = self._open(route, peer, False)
        return upstream

    def release(self, upstream: Upstream) -> None:
        """Take back a private connection, which must have no state of its client left."""
        upstream.is_pinned = False
        if not upstream.is_closed:
            upstream.route.idle.setdefault(upstream.peer, []).append(upstream)

    def forget(self, upstream: Upstream) -> None:
        self._upstreams.pop(upstream, None)
        self.scripting.pop(upstream, None)
        route, peer = upstream.route, upstream.peer
        if not upstream.is_private:
            del route.shared[peer]
        elif peer in route.idle:
            route.idle[peer] = [other for other in route.idle[peer] if other is not upstream]
            if len(route.idle[peer]) == 0:
                del route.idle[peer]

    def ask_last(self, peer: NodeRun) -> None:
        """Prefer other primaries for requests that any shard can serve."""
        if peer in self.primaries:
            self.primaries = [other for other in self.primaries if other is not peer] + [peer]

    def retry_later(self, pipeline: Pipeline) -> None:
        if len(self._paused) == 0:
            self._retry_at = self.now + _RETRY_SECONDS
        self._paused.append(pipeline)

    def flush_soon(self, session: Session) -> None:
        """One write for a whole pipeline's replies costs far less than one for each shard's."""
        if len(self._lingering) == 0:
            self._flush_at = self.now + _LINGER_SECONDS
        session.is_lingering = True
        self._lingering.append(session)

    def retry_now(self) -> None:
        self._retry_at = 0.0

    def finish_turn(self) -> float:
        """Send what the turn has gathered. Returns the seconds until it must be called again."""
        self.now = self._clock.steady()
        if len(self._paused) > 0 and self.now >= self._retry_at:
            paused, self._paused = self._paused, []
            for pipeline in paused:
                pipeline.unpause()
        while len(self.scheduled) > 0 or len(self.unflushed) > 0:
            scheduled, self.scheduled = self.scheduled, []
            for pipeline in scheduled:
                pipeline.advance()
            unflushed, self.unflushed = self.unflushed, []
            for upstream in unflushed:
                upstream.flush()
        if self.now >= self._sweep_at:
            self._sweep()
        if len(self._lingering) > 0 and self.now >= self._flush_at:
            self._flush_lingering()
        wake_at = self._retry_at if len(self._paused) > 0 else self._sweep_at
        return (min(wake_at, self._flush_at) if len(self._lingering) > 0 else wake_at) - self.now

    def _flush_lingering(self) -> None:
        lingering, self._lingering = self._lingering, []
        for session in lingering:
            if session.is_lingering:
                session.flush()

    def _find_peers(self, cluster: ClusterMap) -> dict[str, NodeRun]:
        peers: dict[str, NodeRun] = {}
        for member in cluster.members.values():
            if member.boot != 0 and not member.failed:
                peer, address = self.places.get(member.id), member.address(self._listener)
                if peer is None or peer.boot != member.boot:
                    peer = NodeRun(member.id, member.boot, address.host, address.port)
                peers[member.id] = peer
        return peers

    def _open(self, route: Route, peer: NodeRun, is_private: bool) -> Upstream:
        upstream = Upstream(self, route, peer, is_private)
        self._upstreams[upstream] = None
        self.dial(peer.host, peer.port, upstream, upstream.opened)
        return upstream

    def _sweep(self) -> None:
        self._sweep_at = self.now + _SWEEP_SECONDS
        self._routes = {key: route for key, route in self._routes.items() if route.clients > 0}
        for upstream in list(self._upstreams):
            is_stale = upstream.is_private and self.now - upstream.used_at > _IDLE_SECONDS
            is_free = upstream.outstanding == 0 and not upstream.is_pinned
            has_left = 0.0 < upstream.peer.left_at < self.now - _DRAIN_SECONDS
            if has_left or (is_free and (is_stale or upstream.route.clients == 0)):
                upstream.abort()


def shard_place(shard_id: str) -> str:
    return f"shard {shard_id}"
