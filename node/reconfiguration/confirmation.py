"""Lets a change to users or settings be answered only once the members have it.

The asker sends a version to each member that is up, and the member sends it back when it has
applied and saved that version. A busy member is waited for, as it would run its clients' requests
before it reads the map. One that is down, or silent for a node timeout, is not: the change is
committed, and reaches it with the map.
"""

from collections.abc import Callable
from functools import partial
from typing import Final

from slotwise.cluster.control import Control
from slotwise.cluster.map import ClusterMap, Member
from slotwise.node.clustering.channel import Channel, Network, PeerLink
from slotwise.node.system.scheduler import Scheduler

_POLL_SECONDS: Final = 0.002
_TICKS_PER_TIMEOUT: Final = 10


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
        poll = _Poll(self._control, self._scheduler, self._channel, self._timeout, version, done)
        poll.start(members)
        if any(member.id == self._control.me.id for member in members):
            self._when_saved(version, partial(poll.settle, self._control.me.id))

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
        control: Control,
        scheduler: Scheduler,
        channel: Channel[int],
        timeout: float,
        version: int,
        done: Callable[[], None],
    ) -> None:
        self._control = control
        self._scheduler = scheduler
        self._channel = channel
        self._tick_seconds = timeout / _TICKS_PER_TIMEOUT
        self._version = version
        self._done: Callable[[], None] | None = done
        self._awaited: set[str] = set()
        self._to_dial: list[Member] = []
        self._links: list[PeerLink[int]] = []
        self._silent_ticks = 0

    def start(self, members: list[Member]) -> None:
        self._awaited = {member.id for member in members}
        self._to_dial = [member for member in members if member.id != self._control.me.id]
        self._scheduler.after(0, self._tick)

    def settle(self, node: str) -> None:
        self._awaited.discard(node)
        if not self._awaited and self._done is not None:
            self._scheduler.after(0, self._tick)

    def _tick(self) -> None:
        is_busy = any(map(self._control.is_busy, self._awaited))
        self._silent_ticks = 0 if is_busy else self._silent_ticks + 1
        if not self._awaited or self._silent_ticks > _TICKS_PER_TIMEOUT:
            self._end()
            return
        self._scheduler.after(self._tick_seconds, self._tick)
        members, self._to_dial = self._to_dial, []
        for member in members:
            self._channel.dial(member, partial(self._ask, member), partial(self._lost, member))

    def _ask(self, member: Member, link: PeerLink[int]) -> None:
        if self._done is None:
            link.close()
            return
        self._links.append(link)
        link.on_message = lambda _: self.settle(member.id)
        link.on_closed = partial(self._lost, member)
        link.send(self._version)

    def _lost(self, member: Member) -> None:
        if member.id in self._awaited and self._control.is_busy(member.id):
            self._to_dial.append(member)
        else:
            self.settle(member.id)

    def _end(self) -> None:
        done, self._done = self._done, None
        while self._links:
            self._links.pop().close()
        if done is not None:
            done()
