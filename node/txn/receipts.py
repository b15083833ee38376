"""A participant's word to coordinators that its log has the outcome of their transactions."""

from functools import partial
from typing import Final

from slotwise.node.txn.messages import Committed
from slotwise.node.txn.peers import Peer
from slotwise.node.txn.site import Site

_QUIET_SECONDS: Final = 0.01


class Receipts:
    """The promise and the decision are durable already, so no client waits for the outcome to be.
    It shares the next commit of the shard, or gets its own after a quiet moment."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._owed: list[tuple[Peer, Committed]] = []

    def owe(self, peer: Peer, receipt: Committed) -> None:
        self._owed.append((peer, receipt))
        self._site.agenda.after(_QUIET_SECONDS, self.send)

    def send(self) -> None:
        if self._owed:
            self._site.engine.outbox.after_commit(partial(_send_each, self._owed))
            self._owed = []

    def step_down(self) -> None:
        self._owed = []


def _send_each(owed: list[tuple[Peer, Committed]]) -> None:
    for peer, receipt in owed:
        peer.send(receipt)
