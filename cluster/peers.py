"""The links to other nodes: whom to dial, when to try again, and which link to send on."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from typing import Final

from slotwise.cluster.detector import Detector
from slotwise.cluster.environment import ControlPeerLink, Environment
from slotwise.cluster.map import Address
from slotwise.cluster.messages import Envelope, Message

_FIRST_RETRY: Final = 0.02
# With more missing seeds than this, each is retried less often. Otherwise starting a large cluster
# would take dials in proportion to the cube of its size.
FEW_SEEDS: Final = 6

# An address, and the node that is expected there; "" if that is not known.
ExpectedPeer = tuple[Address, str]


@dataclass(slots=True)
class _DialState:
    """An address, and the nodes that are expected there."""

    nodes: tuple[str, ...] = ()
    retry_at: float = -inf
    pause: float = _FIRST_RETRY
    # Multiplies the pause. Above 1 for one of many missing seeds.
    slowdown: float = 1.0


class Peers:
    """Either end may dial, so a pair of nodes has up to two links. The newer carries messages."""

    def __init__(self, environment: Environment, detector: Detector, longest_pause: float) -> None:
        self.cluster_id = ""
        self._environment = environment
        self._detector = detector
        self._longest_pause = longest_pause
        # For each linked node, its links by whether this end dialled, oldest first.
        self._links: dict[str, dict[bool, ControlPeerLink]] = {}
        self._node_of: dict[ControlPeerLink, str] = {}
        self._targets: dict[Address, _DialState] = {}
        self._dialling: set[Address] = set()

    @property
    def linked(self) -> list[str]:
        return list(self._links)

    def is_linked(self, node: str) -> bool:
        return node in self._links

    def node_of(self, link: ControlPeerLink) -> str | None:
        return self._node_of.get(link)

    def send(self, node: str, message: Message) -> None:
        """Without a link the message is lost. Whatever matters is sent again."""
        self.broadcast((node,), message)

    def broadcast(self, nodes: Iterable[str], message: Message) -> None:
        envelope = Envelope(self.cluster_id, message)
        for node in nodes:
            if links := self._links.get(node):
                next(reversed(links.values())).send(envelope)

    def reach(
        self, needed: Iterable[ExpectedPeer], seeds: Iterable[ExpectedPeer], now: float
    ) -> float:
        """Dials those of these nodes that have no link. Returns when to call again."""
        urgent, others = self._missing(needed), self._missing(seeds)
        missing = urgent | others
        slowdown = max(1.0, len(others) / FEW_SEEDS)
        self._targets = {address: self._targets.get(address) or _DialState() for address in missing}
        next_try = inf
        for address, target in self._targets.items():
            target.nodes = urgent.get(address, ()) + others.get(address, ())
            target.slowdown = 1.0 if address in urgent else slowdown
            if address in self._dialling:
                continue
            if now >= target.retry_at:
                self._dialling.add(address)
                self._environment.dial(address)
            else:
                next_try = min(next_try, target.retry_at)
        return next_try

    def retry_now(self) -> None:
        for target in self._targets.values():
            if target.slowdown == 1.0:
                target.retry_at = -inf

    def dial_ended(self, address: Address, now: float) -> None:
        """Any node expected at that address that still has no link counts as a failed redial."""
        self._dialling.discard(address)
        if target := self._targets.get(address):
            target.retry_at = now + target.pause * target.slowdown
            target.pause = min(target.pause * 2, self._longest_pause)
            for node in target.nodes:
                if node not in self._links:
                    self._detector.redial_failed(node)

    def add(self, link: ControlPeerLink, node: str, dialled: bool) -> None:
        links = self._links.setdefault(node, {})
        if older := links.pop(dialled, None):
            self._close(older)
        links[dialled] = link
        self._node_of[link] = node

    def lost(self, link: ControlPeerLink, now: float) -> None:
        node = self._node_of.pop(link, None)
        if node is None:
            return
        others = {
            dialled: other for dialled, other in self._links[node].items() if other is not link
        }
        self._links[node] = others
        if not others:
            del self._links[node]
            self._detector.reset(node, now)

    def drop(self, node: str) -> None:
        for link in self._links.pop(node, {}).values():
            self._close(link)

    def _missing(self, places: Iterable[ExpectedPeer]) -> dict[Address, tuple[str, ...]]:
        missing: dict[Address, tuple[str, ...]] = {}
        for address, node in places:
            if node not in self._links:
                missing[address] = (*missing.get(address, ()), node)
        return missing

    def _close(self, link: ControlPeerLink) -> None:
        del self._node_of[link]
        link.close()
