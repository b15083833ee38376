"""The clients' side: the node's engine, with a dispatcher that forwards instead of running."""

from __future__ import annotations

from collections.abc import Generator
from typing import Final, cast

from mypy_extensions import i64, mypyc_attr

from slotwise.cluster.slots import HOME_SLOT, key_slot
from slotwise.node.access.guard import NOT_AUTHENTICATED
from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.config.settings import Config
from slotwise.node.engine.client import Client, Transaction
from slotwise.node.engine.dispatch import Dispatcher
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Clock, Host, Postpone
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.interfaces import Outlet
from slotwise.proxy.pool import Pool
from slotwise.proxy.request import COMPOUND, ONE_KEY, UNGROUPED, Operation, Request
from slotwise.proxy.session import UNTIL_REPLIED, Session

# What the proxy does with a command. The first three go to the primary of their first key.
FORWARD: Final = 0
FORWARD_SCRIPT: Final = 1
# Forwarded unless its arguments make it block or reach keys that it does not name.
FORWARD_IF_PLAIN: Final = 2
# Answered by the node's own handler, in the proxy, for anyone who has logged in.
RUN_HERE: Final = 3
COMMIT: Final = 4
# Run by the Policy, once the client's earlier requests have their replies.
MULTISTEP: Final = 5
REFUSE: Final = 6

Steps = Generator[list[Request], list[bytes], bytes]

_WRITES: Final = table.WRITE | table.MAY_REPLICATE
_USES_DATA: Final = table.WRITE | table.READONLY
_MULTI: Final = [b"MULTI"]
_EXEC: Final = [b"EXEC"]
_PATTERN_WORDS: Final = (b"by", b"get")


@mypyc_attr(allow_interpreted_subclasses=True)
class Policy:
    """Classifies commands, and runs those that take more than forwarding one request."""

    def kind_of(self, command: Command) -> int:
        raise NotImplementedError

    def steps(self, session: Session, command: Command, args: list[bytes]) -> Steps:
        raise NotImplementedError

    def take(self, session: Session, command: Command, args: list[bytes]) -> None:
        raise NotImplementedError

    def redirect(self, session: Session, command: Command, args: list[bytes]) -> None:
        """Raise the error that sends a cluster-aware client to a node, if the request has keys."""


class ProxyDispatcher(Dispatcher):
    def __init__(self, engine: Engine, pool: Pool, policy: Policy) -> None:
        super().__init__(engine)
        self.kinds = bytes([policy.kind_of(command) for command in table.ALL_COMMANDS])
        self._pool = pool
        self._policy = policy

    def admit(self, client: Client, command: Command, args: list[bytes]) -> None:
        session = cast(Session, client)
        kind: i64 = self.kinds[command.index]
        if not client.authenticated and not command.flags & table.NO_AUTH:
            raise CommandError(NOT_AUTHENTICATED)
        if kind == REFUSE:
            raise CommandError(f"ERR '{command.name}' is not available through the proxy")
        super().admit(client, command, args)
        if session.is_cluster_aware:
            self._policy.redirect(session, command, args)
        if client.transaction is not None and not command.flags & table.UNQUEUED:
            return
        if kind >= FORWARD_IF_PLAIN and not self._may_start(session, kind, command, args):
            client.engine.park(client, UNTIL_REPLIED)
            raise Postpone

    def acknowledge_queued(self, client: Client) -> None:
        cast(Session, client).answer(b"+QUEUED\r\n")

    def run(self, client: Client, command: Command, args: list[bytes]) -> None:
        session = cast(Session, client)
        kind: i64 = self.kinds[command.index]
        if session.request_listener is not None:
            session.request_listener.submitted(command, args)
        if kind == FORWARD or not self._is_multistep(session, kind, command, args):
            self._run_at_once(session, kind, command, args)
        else:
            self._policy.take(session, command, args)

    def run_here(self, session: Session, command: Command, args: list[bytes]) -> bytes:
        """The reply of the node's own handler, run on the proxy's engine, which has no keys."""
        output, session.reply = session.reply, session.new_message()
        super().run(session, command, args)
        made, session.reply = session.reply, output
        output.resp3 = made.resp3
        return made.take()

    def reply_error(self, client: Client, message: str) -> None:
        self.stats.count_error(message)
        error = client.new_message()
        error.error(message)
        if client.running:
            client.reply.raw(error.take())
        else:
            cast(Session, client).answer(error.take())

    def transaction_request(self, transaction: Transaction) -> Request:
        request = Request(_EXEC, -1, COMPOUND if len(transaction.requests) > 0 else UNGROUPED)
        request.preamble, request.operations = [_MULTI], []
        for command, args in transaction.requests:
            request.preamble.append(args)
            self._add_operation(request, command, args)
        request.slot = max(request.slot, HOME_SLOT)
        return request

    def request_for(self, command: Command, args: list[bytes]) -> Request:
        position = command.sole_key
        if self.kinds[command.index] == FORWARD and 0 < position < len(args):
            form: i64 = ONE_KEY if command.flags & _USES_DATA else UNGROUPED
            request = Request(args, key_slot(args[position]), form)
            request.writes = command.flags & _WRITES != 0
            return request
        request = Request(args, -1, COMPOUND)
        request.operations = []
        self._add_operation(request, command, args)
        request.slot = max(request.slot, HOME_SLOT)
        return request

    def _add_operation(self, request: Request, command: Command, args: list[bytes]) -> None:
        """The request's slot is -1 until one of its commands has a key."""
        slots = [int(key_slot(key)) for key in command.keys(args)]
        request.operations.append(Operation(command, args, slots))
        if request.slot < 0 and len(slots) > 0:
            request.slot = slots[0]
        kind: i64 = self.kinds[command.index]
        if kind == FORWARD_SCRIPT:
            # Even one that only reads may use keys that it has not declared, which marks miss.
            request.writes = request.has_script = True
            self._choose_coordinator(request, slots)
        else:
            request.writes = request.writes or command.flags & _WRITES != 0
            is_plain = kind == FORWARD or (
                kind == FORWARD_IF_PLAIN and not _is_unusual(command, args)
            )
            if not (is_plain and command.flags & _USES_DATA):
                request.form = UNGROUPED
        if len(slots) == 0:
            request.form = UNGROUPED

    def _choose_coordinator(self, request: Request, slots: list[int]) -> None:
        """Scripts that use the same shards meet at one of them, whichever key they name first, and
        so can share its locks and commits."""
        owners = self._pool.owners
        for slot in slots:
            chosen, other = owners[request.slot], owners[slot]
            if chosen is not None and other is not None and other.shard < chosen.shard:
                request.slot = slot

    def _run_at_once(
        self, session: Session, kind: i64, command: Command, args: list[bytes]
    ) -> None:
        transaction = session.transaction
        if kind <= FORWARD_IF_PLAIN:
            self._forward(session, command, args)
        elif kind == COMMIT and transaction is not None:
            session.transaction = None
            self.stats.commands += 1 + len(transaction.requests)
            session.submit(self.transaction_request(transaction), transaction.size)
        elif not session.pipeline().is_idle():
            session.answer(self.run_here(session, command, args))
        elif command.name != "ping" or not _ping_where_a_script_runs(session, args):
            super().run(session, command, args)

    def _forward(self, session: Session, command: Command, args: list[bytes]) -> None:
        size: i64 = 0
        for arg in args:
            size += len(arg)
        self.stats.commands += 1
        session.submit(self.request_for(command, args), size)

    def _may_start(self, session: Session, kind: i64, command: Command, args: list[bytes]) -> bool:
        return session.pipeline().is_idle() or not self._is_multistep(session, kind, command, args)

    def _is_multistep(
        self, session: Session, kind: i64, command: Command, args: list[bytes]
    ) -> bool:
        if kind == FORWARD_IF_PLAIN:
            return _is_unusual(command, args)
        transaction = session.transaction
        if kind != COMMIT or transaction is None:
            return kind == MULTISTEP
        if transaction.failed or session.watching is not None:
            return True
        for queued, _ in transaction.requests:
            if self.kinds[queued.index] > FORWARD_IF_PLAIN:
                return True
        return False


class ProxyEngine(Engine):
    def __init__(
        self, config: Config, clock: Clock, host: Host, pool: Pool, policy: Policy
    ) -> None:
        super().__init__(config, clock, host)
        self.pool = pool
        self.policy = policy
        self.proxy_dispatcher = ProxyDispatcher(self, pool, policy)
        self.dispatcher = self.proxy_dispatcher

    def new_client(self, number: int, outlet: Outlet) -> Client:
        return Session(self, number, outlet, self.pool)


def _ping_where_a_script_runs(session: Session, args: list[bytes]) -> bool:
    """Clients learn of a runaway script from PING, and only its node can answer BUSY."""
    slot = session.pool.scripts.slot_of_a_long_script(session.pool.now)
    if slot < 0 or session.subscriptions or session.is_cluster_aware:
        return False
    session.submit(Request(args, slot, UNGROUPED), len(args[-1]))
    return True


def _is_unusual(command: Command, args: list[bytes]) -> bool:
    if not command.flags & table.BLOCKING:
        return any(arg.lower() in _PATTERN_WORDS for arg in args[2:])
    return command.group != "stream" or any(arg.lower() == b"block" for arg in args)
