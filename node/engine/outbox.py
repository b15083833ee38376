"""Replies on their way out. One that shows data leaves only once that data is committed."""

from collections import deque
from collections.abc import Callable

from mypy_extensions import i64

from slotwise.node.engine.client import Client
from slotwise.node.engine.interfaces import CommitGate, Host
from slotwise.node.store.effects import EffectBuffer
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.responses import ResponseSplitter


class _Held:
    """The replies of one turn."""

    def __init__(self, ticket: i64) -> None:
        self.ticket = ticket
        self.clients: list[Client] = []
        self.replies: list[bytes] = []
        self.actions: list[Callable[[], None]] = []


class Outbox:
    def __init__(self, effect_buffer: EffectBuffer, host: Host) -> None:
        self.gate = CommitGate()
        self.released: i64 = 0
        self.bytes_sent: i64 = 0
        self.overflows: i64 = 0
        self._journal = effect_buffer
        self._host = host
        self._ticket: i64 = 0
        # How many of the journal's effects are in no hurry.
        self._unhurried: i64 = 0
        self._clients: list[Client] = []
        self._actions: list[Callable[[], None]] = []
        self._held: deque[_Held] = deque()

    def add(self, client: Client) -> None:
        """Note that the client has output, or is to be closed."""
        if not client.in_outbox:
            client.in_outbox = True
            self._clients.append(client)
            if len(self._clients) == 1:
                self._host.wake()

    def after_commit(self, action: Callable[[], None]) -> None:
        """Call `action` when a reply made now could leave, and never if it is abandoned."""
        self._actions.append(action)
        self._host.wake()

    def let_wait(self, effects: i64) -> None:
        """That many of the latest effects can wait for the next batch that something needs."""
        self._unhurried += effects

    def flush(self, is_thorough: bool = True) -> None:
        """End a turn: hand its effects to the gate, and send or hold its replies."""
        clients, self._clients = self._clients, []
        has_effects = len(self._journal.effects) > (0 if is_thorough else self._unhurried)
        if has_effects or len(self._actions) > 0 or _any_saw_data(clients):
            self._unhurried = 0
            try:
                self._ticket = self.gate.submit(self._journal.take())
            except CommandError as error:
                self._actions = []
                for client in clients:
                    if client.saw_data:
                        _replace_output(client, b"", error.message)
        held = _Held(self._ticket)
        for client in clients:
            client.in_outbox = False
            if client.saw_data:
                client.saw_data = False
                client.ticket = self._ticket
            self._dispatch(client, held)
        held.actions, self._actions = self._actions, held.actions
        if len(held.clients) > 0 or len(held.actions) > 0:
            self._held.append(held)
            self.release(self.released)

    def flush_harmless(self) -> None:
        """In the middle of a script, send only the replies that show no data."""
        for client in self._clients.copy():
            if not (client.saw_data or client.running or client.held_bytes):
                self._send(client, client.reply.take())

    def release(self, ticket: i64) -> None:
        """Send the replies that waited for `ticket` or an earlier one."""
        self.released = max(self.released, ticket)
        while self._held and self._held[0].ticket <= ticket:
            held = self._held.popleft()
            for index, client in enumerate(held.clients):
                reply = held.replies[index]
                client.held_bytes -= len(reply)
                self._send(client, reply)
            for action in held.actions:
                action()

    def abandon(self) -> None:
        """What was not committed may never be. Its clients cannot be told either outcome, so
        they are disconnected. Effects that were not yet submitted are dropped."""
        self._journal.take()
        self._unhurried = 0
        self._actions = []
        doomed = [client for client in self._clients if client.saw_data]
        while self._held:
            doomed += self._held.popleft().clients
        self.released = self._ticket
        for client in doomed:
            client.kill()

    def refuse_held(self, message: str) -> None:
        """Answer with an error in place of the replies that wait, as their commit is stuck."""
        withheld: dict[Client, list[bytes]] = {}
        for held in self._held:
            for index, client in enumerate(held.clients):
                withheld.setdefault(client, []).append(held.replies[index])
            held.clients, held.replies = [], []
        for client, replies in withheld.items():
            client.held_bytes = client.ticket = 0
            if client.proxied or client.running:
                # A proxy then tries its reads elsewhere, and reports its writes as in doubt.
                # A running script's reply is yet to come, and would follow the error.
                client.kill()
                continue
            _replace_output(client, b"".join(replies), message)
            self.add(client)

    def _dispatch(self, client: Client, held: _Held) -> None:
        if client.gone:
            return
        if client.reply.overflowed or 0 < client.output_limit < client.unsent():
            self.overflows += 1
            client.kill()
            return
        self._send_or_hold(client, client.reply.take_some(), held)
        while client.reply.size() > 0 and not client.gone:
            self._send_or_hold(client, client.reply.take_some(), held)

    def _send_or_hold(self, client: Client, reply: bytes, held: _Held) -> None:
        if client.held_bytes == 0 and client.ticket <= self.released:
            self._send(client, reply)
        elif len(reply) > 0:
            client.held_bytes += len(reply)
            held.clients.append(client)
            held.replies.append(reply)
        elif client.held_bytes == 0:
            self._send(client, reply)

    def _send(self, client: Client, reply: bytes) -> None:
        if len(reply) > 0:
            self.bytes_sent += len(reply)
            client.outlet.send(reply)
        if client.closing:
            if client.held_bytes == 0 and client.reply.size() == 0:
                client.outlet.close()
        elif client.outlet.backlog == 0:
            client.drained()


def _replace_output(client: Client, withheld: bytes, message: str) -> None:
    """One error can stand for one reply. After more, the connection would be out of step."""
    output = withheld + client.reply.take()
    splitter = ResponseSplitter()
    splitter.feed(output)
    is_push = client.subscriptions > 0 or output.startswith(b">")
    if is_push or client.wait is not None or splitter.next() != output:
        client.closing = True
    client.saw_data = False
    client.reply.error(message)


def _any_saw_data(clients: list[Client]) -> bool:
    return any(client.saw_data for client in clients)
