"""The links between primaries that carry transactions. Each turn's messages share one frame."""

from collections.abc import Callable
from functools import partial
from typing import Final

from slotwise.cluster.map import ClusterMap, Member, Shard
from slotwise.node.clustering.channel import Channel, Network, PeerLink
from slotwise.node.system.scheduler import Scheduler
from slotwise.node.txn.messages import Message

# A frame's length has 32 bits, and a value may be 512 MB.
_FRAME_LIMIT: Final = 2**31
_REDIAL_SECONDS: Final = 0.02


class PrimaryLink:
    """One connection to another node. The peer receives a prefix of what is sent, and a closed link
    is never reopened."""

    def __init__(self, node: str, scheduler: Scheduler) -> None:
        self.node = node
        self.is_open = True
        self.link: PeerLink[list[Message]] | None = None
        self._scheduler = scheduler
        self._unsent: list[Message] = []

    def send(self, message: Message) -> None:
        if self.is_open:
            self._unsent.append(message)
            if len(self._unsent) == 1:
                self._scheduler.soon(self.flush)

    def flush(self) -> None:
        if self.link is not None and self._unsent:
            messages, self._unsent = self._unsent, []
            self.link.send(messages)


class _Loopback(PrimaryLink):
    def __init__(
        self, node: str, scheduler: Scheduler, receive: Callable[[PrimaryLink, Message], None]
    ) -> None:
        super().__init__(node, scheduler)
        self._receive = receive

    def send(self, message: Message) -> None:
        self._receive(self, message)


class PrimaryLinks:
    def __init__(
        self,
        me: str,
        network: Network,
        scheduler: Scheduler,
        receive: Callable[[PrimaryLink, Message], None],
        lost: Callable[[PrimaryLink], None],
        is_busy: Callable[[str], bool],
    ) -> None:
        # The link to this node itself, which delivers a message before `send` returns.
        self.local: PrimaryLink = _Loopback(me, scheduler, receive)
        self._scheduler = scheduler
        self._receive = receive
        self._lost = lost
        self._is_busy = is_busy
        self._channel: Channel[list[Message]] = Channel(network, scheduler, "txn", list[Message])
        self._dialled: dict[str, PrimaryLink] = {}
        self._open: dict[PrimaryLink, None] = {}
        self._channel.serve(self._accept)

    def primary_of(self, cluster: ClusterMap, shard: Shard) -> PrimaryLink:
        if shard.primary == self.local.node:
            return self.local
        peer = self._dialled.get(shard.primary)
        if peer is None:
            peer = self._dialled[shard.primary] = self._new_peer(shard.primary)
            self._dial(peer, cluster.members[shard.primary])
        return peer

    def close(self, peer: PrimaryLink) -> None:
        if peer not in self._open:
            return
        del self._open[peer]
        if self._dialled.get(peer.node) is peer:
            del self._dialled[peer.node]
        peer.is_open = False
        if peer.link is not None:
            peer.link.close()
            peer.link = None
        self._lost(peer)

    def close_all(self, nodes: set[str] | None = None) -> None:
        for peer in list(self._open):
            if nodes is None or peer.node in nodes:
                self.close(peer)

    def _dial(self, peer: PrimaryLink, member: Member) -> None:
        def failed() -> None:
            if self._is_busy(peer.node):
                self._scheduler.after(_REDIAL_SECONDS, partial(self._dial, peer, member))
            else:
                self.close(peer)

        if peer.is_open:
            self._channel.dial(member, partial(self._attach, peer), failed)

    def _new_peer(self, node: str) -> PrimaryLink:
        peer = PrimaryLink(node, self._scheduler)
        self._open[peer] = None
        return peer

    def _accept(self, link: PeerLink[list[Message]]) -> None:
        self._attach(self._new_peer(link.node), link)

    def _attach(self, peer: PrimaryLink, link: PeerLink[list[Message]]) -> None:
        if not peer.is_open:
            link.close()
            return
        peer.link = link
        link.connection.frame_limit = _FRAME_LIMIT
        link.on_message = partial(self._deliver, peer)
        link.on_closed = partial(self.close, peer)
        peer.flush()

    def _deliver(self, peer: PrimaryLink, messages: list[Message]) -> None:
        for message in messages:
            if peer.is_open:
                self._receive(peer, message)
