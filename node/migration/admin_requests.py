"""Proposes an operator's order to the map, and replies once the map shows the outcome."""

from collections.abc import Callable
from typing import Final

from msgspec.structs import replace

from slotwise.cluster.control import Control
from slotwise.cluster.map import ClusterMap
from slotwise.cluster.messages import AnyChange
from slotwise.cluster.orders import AnyOrder, OrderRefused
from slotwise.node.engine.client import Client
from slotwise.node.engine.interfaces import Wait
from slotwise.node.system.scheduler import Scheduler
from slotwise.node.wire.errors import CommandError

UNCONFIRMED: Final = "ERR The cluster has not confirmed this. It may still take effect."
TIMEOUT_SECONDS: Final = 10.0

_POLL_SECONDS: Final = 0.005

# Says whether it is time to answer OK. Raises CommandError.
Check = Callable[[], bool]


class _AdminWait(Wait):
    def __init__(
        self, requests: "AdminRequests", check: Check, deadline: float, failure: str
    ) -> None:
        super().__init__(True)
        self.check = check
        self.deadline = deadline
        self.failure = failure
        self._requests = requests

    def time_out(self, client: Client) -> None:
        client.engine.dispatcher.reply_error(client, self.failure)

    def forget(self, client: Client) -> None:
        del self._requests.pending[client]


class AdminRequests:
    def __init__(self, control: Control, scheduler: Scheduler) -> None:
        self.pending: dict[Client, _AdminWait] = {}
        self._control = control
        self._scheduler = scheduler
        self._is_proposing = False

    def answer_when(
        self,
        client: Client,
        check: Check,
        seconds: float = TIMEOUT_SECONDS,
        failure: str = UNCONFIRMED,
    ) -> None:
        if not client.may_block or client.muted:
            raise CommandError(
                "ERR This command has to wait for the cluster, and cannot do so here"
            )
        wait = _AdminWait(self, check, self._scheduler.now() + seconds, failure)
        client.engine.park(client, wait)
        self.pending[client] = wait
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
        except OrderRefused as refusal:
            raise CommandError(f"ERR {refusal}") from None
        self.propose(replace(order, revision=cluster.revision))
        return False

    def propose(self, change: AnyChange) -> None:
        """One at a time, and only with a leader: otherwise it could apply long after the client was
        told that it failed."""
        if not self._is_proposing and self._control.leader is not None:
            self._is_proposing = True
            self._control.propose(change, self._settled)

    def start_afresh(self) -> None:
        self._is_proposing = False

    def review_soon(self) -> None:
        if self.pending:
            self._scheduler.after(0.0, self._review)

    def _settled(self, cluster: ClusterMap) -> None:
        self._is_proposing = False
        self.review_soon()

    def _review(self) -> None:
        for client, wait in list(self.pending.items()):
            if client.wait is wait:
                self._try(client, wait)
        if self.pending:
            self._scheduler.after(_POLL_SECONDS, self._review)

    def _try(self, client: Client, wait: _AdminWait) -> None:
        try:
            if wait.check():
                client.reply.ok()
            elif self._scheduler.now() > wait.deadline:
                wait.time_out(client)
            else:
                return
        except CommandError as error:
            client.engine.dispatcher.reply_error(client, error.message)
        client.engine.resume(client)
