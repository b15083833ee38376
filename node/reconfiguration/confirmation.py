"""Lets a change to users or settings be answered only once the members have it.

The asker sends a version to each member that is up, and the member sends it back when it has
applied and saved that version. One that is down, or slower than the node timeout, is not waited
for: the change is committed, and reaches it with the map.
"""

from collections.abc import Callable
from functools import partial
from typing import Final

from slotwise.cluster.control import Control
from slotwise.cluster.map import ClusterMap
from slotwise.node.clustering.channel import Channel, Network, PeerLink
from slotwise.node.system.scheduler import Scheduler

_POLL_SECONDS: Final = 0.002


class Confirmations:
    def __init__(
        self, control: Control, scheduler: Scheduler, network: Network, timeout: float
    ) -> None:
        self._control = control
        self._scheduler = scheduler
        self._timeout = timeout
        self._channel = Channel[int](network, scheduler, "config", int)
        self._channel.serve(self._accept)

    def ask_all(self, cluster: ClusterMap, version: int, done: Callable[[], None]) -> None:
        members = [each for each in cluster.members.values() if each.boot and not each.failed]
        poll = _Poll(self._scheduler, self._timeout, {each.id for each in members}, version, done)
        for member in members:
            settle = partial(poll.settle, member.id)
            if member.id == self._control.me.id:
                self._when_saved(version, settle)
            else:
                self._channel.dial(member, poll.ask, settle)

    def _accept(self, link: PeerLink[int]) -> None:
        def answer(version: int) -> None:
            link.on_message = lambda _: link.close()
            self._when_saved(version, partial(link.send, version))

        link.on_message = answer

    def _when_saved(self, version: int, action: Callable[[], None], waited: float = 0.0) -> None:
        cluster = self._control.map
        if cluster is not None and cluster.config.version >= version and self._control.is_saved:
            action()
        elif waited < self._timeout:
            again = partial(self._when_saved, version, action, waited + _POLL_SECONDS)
            self._scheduler.after(_POLL_SECONDS, again)


class _Poll:
    def __init__(
        self,
        scheduler: Scheduler,
        timeout: float,
        nodes: set[str],
        version: int,
        done: Callable[[], None],
    ) -> None:
        self._scheduler = scheduler
        self._awaited = nodes
        self._version = version
        self._done: Callable[[], None] | None = done
        self._links: list[PeerLink[int]] = []
        scheduler.after(timeout if nodes else 0, self._end)

    def ask(self, link: PeerLink[int]) -> None:
        if self._done is None:
            link.close()
            return
        self._links.append(link)
        link.on_message = lambda _: self.settle(link.node)
        link.on_closed = partial(self.settle, link.node)
        link.send(self._version)

    def settle(self, node: str) -> None:
        self._awaited.discard(node)
        if not self._awaited and self._done is not None:
            self._scheduler.after(0, self._end)

    def _end(self) -> None:
        done, self._done = self._done, None
        while self._links:
            self._links.pop().close()
        if done is not None:
            done()
