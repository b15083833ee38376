"""Changes on their way to the leader: this node's own, and those it has received as leader."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from slotwise.cluster.map import ClusterMap
from slotwise.cluster.messages import AnyChange, Propose
from slotwise.cluster.peers import Peers

# Proposers resend, so dropping a proposal only delays it.
_MAX_RECEIVED: Final = 1024


@dataclass(slots=True, eq=False)
class _Proposal:
    change: AnyChange
    settled: Callable[[ClusterMap], None]
    sent_to: str | None = None


class Proposals:
    def __init__(self, me: str, peers: Peers) -> None:
        self._me = me
        self._peers = peers
        self._own: list[_Proposal] = []
        self._received: list[AnyChange] = []

    def add(self, change: AnyChange, settled: Callable[[ClusterMap], None]) -> None:
        self._own.append(_Proposal(change, settled))

    def repeat(self) -> None:
        for proposal in self._own:
            proposal.sent_to = None

    def send_pending(self, cluster: ClusterMap, leader: str | None) -> None:
        self.settle(cluster)
        if leader != self._me:
            self._received.clear()
        for proposal in self._own:
            if leader == self._me != proposal.sent_to:
                self.receive(proposal.change)
            elif leader and leader != proposal.sent_to:
                self._peers.send(leader, Propose(proposal.change))
            proposal.sent_to = leader

    def settle(self, cluster: ClusterMap) -> None:
        for proposal in [each for each in self._own if each.change.is_settled(cluster)]:
            self._own.remove(proposal)
            proposal.settled(cluster)

    def receive(self, change: AnyChange) -> None:
        if len(self._received) < _MAX_RECEIVED:
            self._received.append(change)

    def apply_received(self, cluster: ClusterMap) -> ClusterMap:
        received, self._received = self._received, []
        for change in received:
            if not change.is_settled(cluster):
                cluster = change.apply(cluster)
        return cluster
