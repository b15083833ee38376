"""Follows the map, from several nodes at once: one that is cut off keeps its old map."""

from collections.abc import Callable

from slotwise.cluster.map import Address, ClusterMap
from slotwise.node.system.log_throttle import ThrottledLog
from slotwise.node.system.scheduler import Scheduler
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.interfaces import Outlet, Receiver
from slotwise.node.wire.reply import encode_request
from slotwise.node.wire.responses import ResponseSplitter, decode
from slotwise.proxy.pool import Dial

_MOST_SOURCES = 5
_REVIEW_SECONDS = 0.05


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
        self._log = ThrottledLog()
        self._scheduler = scheduler
        scheduler.soon(self._review)

    def _review(self) -> None:
        self._scheduler.after(_REVIEW_SECONDS, self._review)
        wanted = self._wanted()
        # Sorted, so that a simulated run does not depend on the hash seed.
        for address in sorted(self.sources.keys() - wanted):
            self.sources.pop(address).close()
        for address in sorted(wanted - self.sources.keys()):
            source = self.sources[address] = _MapSource(self, address)
            self._dial(address.host, address.port, source, source.opened)

    def offer(self, address: Address, cluster: ClusterMap) -> bool:
        """Says whether the map is of the proxy's cluster."""
        known = self._map
        if known is not None and cluster.cluster_id != known.cluster_id:
            # Seeds that lose their disks may found an empty cluster while the old one lives on.
            self.log_failure(
                address,
                f"it belongs to cluster {cluster.cluster_id[:8]}, and this proxy serves"
                f" {known.cluster_id[:8]}. Restart the proxy to serve the other one",
            )
            return False
        if known is None or cluster.epoch > known.epoch:
            self._map = cluster
            self._changed(cluster)
        return True

    def log_failure(self, address: Address, error: str) -> None:
        self._log.log(f"Cannot read the map from {address}: {error}")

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
    def __init__(self, watcher: MapWatcher, address: Address) -> None:
        self.address = address
        self.has_map = False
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
            self.has_map = self._watcher.offer(self.address, ClusterMap.decode(answer))
        else:
            self.has_map = False
