"""Takes a client's order to the map, and answers once the map shows the outcome."""

from collections.abc import Callable
from typing import Final

from msgspec.structs import replace

from slotwise.cluster.control import Control
from slotwise.cluster.map import ClusterMap
from slotwise.cluster.messages import AnyChange
from slotwise.cluster.orders import AnyOrder, Refusal
from slotwise.node.clustering.agenda import Agenda
from slotwise.node.engine.client import Client
from slotwise.node.engine.seams import Wait
from slotwise.node.wire.errors import CommandError

UNCONFIRMED: Final = "ERR The cluster has not confirmed this. It may still take effect."
PATIENCE_SECONDS: Final = 10.0

_POLL_SECONDS: Final = 0.005

# Says whether it is time to answer OK. Raises CommandError.
Check = Callable[[], bool]


class _Errand(Wait):
    def __init__(self, desk: "Desk", check: Check, deadline: float, failure: str) -> None:
        super().__init__(True)
        self.check = check
        self.deadline = deadline
        self.failure = failure
        self._desk = desk

    def time_out(self, client: Client) -> None:
        client.engine.dispatcher.reply_error(client, self.failure)

    def forget(self, client: Client) -> None:
        del self._desk.errands[client]


class Desk:
    def __init__(self, control: Control, agenda: Agenda) -> None:
        self.errands: dict[Client, _Errand] = {}
        self._control = control
        self._agenda = agenda
        self._is_proposing = False

    def answer_when(
        self,
        client: Client,
        check: Check,
        seconds: float = PATIENCE_SECONDS,
        failure: str = UNCONFIRMED,
    ) -> None:
        if not client.may_block or client.muted:
            raise CommandError(
                "ERR This command has to wait for the cluster, and cannot do so here"
            )
        errand = _Errand(self, check, self._agenda.now() + seconds, failure)
        client.engine.park(client, errand)
        self.errands[client] = errand
        self.review_soon()

    def carry_out(self, order: AnyOrder) -> bool:
        """A `Check`: whether the map shows the order. If not, it is proposed."""
        cluster = self._control.map
        if cluster is None or not self._control.is_current:
            return False
        if order.is_done(cluster):
            return True
        try:
            order.edit(cluster)
        except Refusal as refusal:
            raise CommandError(f"ERR {refusal}") from None
        self.propose(replace(order, revision=cluster.revision))
        return False

    def propose(self, change: AnyChange) -> None:
        """One at a time, and none that would wait unseen for a majority to return."""
        if not self._is_proposing and self._control.leader is not None:
            self._is_proposing = True
            self._control.propose(change, self._settled)

    def start_afresh(self) -> None:
        self._is_proposing = False

    def review_soon(self) -> None:
        if self.errands:
            self._agenda.after(0.0, self._review)

    def _settled(self, cluster: ClusterMap) -> None:
        self._is_proposing = False
        self.review_soon()

    def _review(self) -> None:
        for client, errand in list(self.errands.items()):
            if client.wait is errand:
                self._try(client, errand)
        if self.errands:
            self._agenda.after(_POLL_SECONDS, self._review)

    def _try(self, client: Client, errand: _Errand) -> None:
        try:
            if errand.check():
                client.reply.ok()
            elif self._agenda.now() > errand.deadline:
                errand.time_out(client)
            else:
                return
        except CommandError as error:
            client.engine.dispatcher.reply_error(client, error.message)
        client.engine.resume(client)
