"""Follows the map, from several nodes at once: one that is cut off keeps its old map."""

from collections.abc import Callable

from slotwise.cluster.map import Address, ClusterMap
from slotwise.node.system.outage_log import OutageLog
from slotwise.node.system.scheduler import Scheduler
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.interfaces import Outlet, Receiver
from slotwise.node.wire.reply import encode_request
from slotwise.node.wire.responses import ResponseSplitter, decode
from slotwise.proxy.pool import Dial

_MOST_SOURCES = 5
_REVIEW_SECONDS = 0.05
# Longer than a dial may take.
_ANSWER_SECONDS = 3.0


class MapWatcher:
    def __init__(
        self,
        scheduler: Scheduler,
        dial: Dial,
        seeds: list[Address],
        listener: str,
        changed: Callable[[ClusterMap], None],
    ) -> None:
        self.sources: dict[Address, _MapSource] = {}
        self._dial = dial
        self._seeds = seeds
        self._listener = listener
        self._changed = changed
        self._map: ClusterMap | None = None
        self._outages = OutageLog(scheduler.now, "read the map from")
        self._scheduler = scheduler
        scheduler.soon(self._review)

    def _review(self) -> None:
        self._scheduler.after(_REVIEW_SECONDS, self._review)
        wanted = self._wanted()
        # Sorted, so that a simulated run does not depend on the hash seed.
        for address in sorted(self.sources.keys() - wanted):
            self.sources.pop(address).close()
        for address in sorted(wanted - self.sources.keys()):
            source = self.sources[address] = _MapSource(self, address, self._scheduler.now())
            self._dial(address.host, address.port, source, source.opened)
        for address, source in self.sources.items():
            if source.has_map:
                self._outages.succeeded(str(address))
            elif source.problem or self._scheduler.now() > source.dialled_at + _ANSWER_SECONDS:
                self.log_failure(address, source.problem or "it does not answer")

    def offer(self, cluster: ClusterMap) -> str:
        """Returns why the map is refused, if it is."""
        known = self._map
        if known is not None and cluster.cluster_id != known.cluster_id:
            # Seeds that lose their disks may found an empty cluster while the old one lives on.
            return (
                f"it belongs to cluster {cluster.cluster_id[:8]}, and this proxy serves"
                f" {known.cluster_id[:8]}. Restart the proxy to serve the other one"
            )
        if known is None or cluster.epoch > known.epoch:
            self._map = cluster
            self._changed(cluster)
        return ""

    def log_failure(self, address: Address, error: str) -> None:
        self._outages.failed(str(address), error)

    def _wanted(self) -> set[Address]:
        cluster = self._map
        if cluster is None:
            return set(self._seeds)
        members = [member for member in cluster.members.values() if not member.failed]
        members.sort(key=lambda member: member.id not in cluster.voters)
        wanted = {member.address(self._listener) for member in members[:_MOST_SOURCES]}
        heard = [source for source in self.sources.values() if source.has_map]
        # The seeds may be names that lead to the cluster when every known address has changed.
        is_settled = any(source.address in wanted for source in heard)
        return wanted if is_settled else wanted | set(self._seeds)


class _MapSource(Receiver):
    def __init__(self, watcher: MapWatcher, address: Address, now: float) -> None:
        self.address = address
        self.dialled_at = now
        self.has_map = False
        # Why it gives no map though it is connected.
        self.problem = ""
        self._watcher = watcher
        self._splitter = ResponseSplitter()
        self._outlet = Outlet()

    def opened(self, outlet: Outlet) -> None:
        self._outlet = outlet
        if self._watcher.sources.get(self.address) is not self:
            outlet.abort()
            return
        outlet.send(encode_request([b"PROXY", b"WATCH"]))

    def close(self) -> None:
        self._outlet.abort()

    def received(self, data: bytes) -> None:
        self._splitter.feed(data)
        while (reply := self._splitter.next()) is not None:
            self._take(decode(reply))

    def closed(self) -> None:
        if self._watcher.sources.get(self.address) is self:
            del self._watcher.sources[self.address]

    def _take(self, answer: object) -> None:
        if isinstance(answer, CommandError):
            self._watcher.log_failure(self.address, answer.message)
            self.close()
        elif isinstance(answer, bytes):
            self.problem = self._watcher.offer(ClusterMap.decode(answer))
            self.has_map = not self.problem
        else:
            self.has_map, self.problem = False, "it is in no cluster yet"
