"""The links on which a busy node's companion vouches for it, at both of their ends.

A node keeps one to each voter and to each other node of its shard, since it could not open one
while it is busy. A link is *being dialled*, or *open* and in the companion's hands. It is closed
when the peer is no longer one of those, or has restarted, and is dialled again at the next check-in
if it breaks. Any message on it is a vouch for the node that dialled it.
"""

from collections.abc import Callable
from functools import partial
from typing import Final

import msgspec

from slotwise.cluster.map import Member
from slotwise.node.clustering.channel import Channel, Network, PeerLink
from slotwise.node.system.scheduler import Scheduler

_VOUCH: Final = msgspec.msgpack.encode(None)

# A node's id, and the number of one run of it.
_Run = tuple[str, int]


class Vouching:
    def __init__(
        self,
        network: Network,
        scheduler: Scheduler,
        interval: float,
        vouched: Callable[[str], None],
    ) -> None:
        self._companion = network.companion
        self._channel = Channel[None](network, scheduler, "vouch", None)
        self._interval = interval
        self._vouched = vouched
        # None while it is being dialled.
        self._outgoing: dict[_Run, PeerLink[None] | None] = {}
        self._incoming: dict[str, PeerLink[None]] = {}
        self._channel.serve(self._accept)

    def check_in(self, watchers: list[Member], is_linked: Callable[[str], bool]) -> None:
        wanted = {(member.id, member.boot): member for member in watchers}
        for run, link in list(self._outgoing.items()):
            if link is not None and run not in wanted:
                del self._outgoing[run]
                link.close()
        for run, member in wanted.items():
            # The control plane already paces its dials to nodes that are down.
            if run not in self._outgoing and is_linked(member.id):
                self._outgoing[run] = None
                self._channel.dial(member, partial(self._open, run), partial(self._lose, run))
        self._companion.check_in()

    def _open(self, run: _Run, link: PeerLink[None]) -> None:
        self._outgoing[run] = link
        link.on_closed = partial(self._lose, run)
        self._companion.take(link.connection, _VOUCH, self._interval)

    def _lose(self, run: _Run) -> None:
        del self._outgoing[run]

    def _accept(self, link: PeerLink[None]) -> None:
        node = link.node
        # After a power cut, nothing else would end the older link.
        if older := self._incoming.get(node):
            older.close()
        self._incoming[node] = link
        link.on_message = lambda _: self._vouched(node)
        link.on_closed = partial(self._incoming.__delitem__, node)
