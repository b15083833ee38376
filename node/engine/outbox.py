"""Sends replies. A reply that reveals data is held until that data is committed."""

from collections import deque
from collections.abc import Callable

from mypy_extensions import i64

from slotwise.node.engine.client import Client
from slotwise.node.engine.interfaces import Carrier, Clock, CommitGate, Host
from slotwise.node.engine.stats import Timings
from slotwise.node.store.effects import EffectBuffer
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.responses import ResponseSplitter


class _HeldReplies:
    """The replies of one turn."""

    def __init__(self, ticket: i64, submitted_at: float) -> None:
        self.ticket = ticket
        # When its effects went to the gate. 0 if none did.
        self.submitted_at = submitted_at
        self.clients: list[Client] = []
        self.replies: list[bytes] = []
        self.actions: list[Callable[[], None]] = []


class Outbox:
    def __init__(self, effect_buffer: EffectBuffer, host: Host, clock: Clock) -> None:
        self.gate = CommitGate()
        self.released: i64 = 0
        self.bytes_sent: i64 = 0
        self.writes: i64 = 0
        self.overflows: i64 = 0
        self.commit_times = Timings()
        # Called when `abandon` has cancelled the actions that waited.
        self.abandoned: list[Callable[[], None]] = []
        self._clock = clock
        self._effect_buffer = effect_buffer
        self._host = host
        self._ticket: i64 = 0
        # How many of the buffered effects need no batch of their own; see `defer_effects`.
        self._deferrable: i64 = 0
        self._clients: list[Client] = []
        self._carriers: list[Carrier] = []
        # What is added meanwhile is about to be sent, and needs no further turn.
        self._is_flushing = False
        self._actions: list[Callable[[], None]] = []
        self._held: deque[_HeldReplies] = deque()

    def add(self, client: Client) -> None:
        """Note that the client has output, or is to be closed."""
        if not client.in_outbox:
            client.in_outbox = True
            if client.carrier is not None:
                client.carrier.add(client)
                return
            self._clients.append(client)
            if len(self._clients) == 1 and not self._is_flushing:
                self._host.wake()

    def add_carrier(self, carrier: Carrier) -> None:
        """Have it packed before the turn's effects are taken."""
        self._carriers.append(carrier)
        self._host.wake()

    def pack(self) -> None:
        while len(self._carriers) > 0:
            self._carriers.pop().pack()

    def after_commit(self, action: Callable[[], None]) -> None:
        """Call `action` once all effects so far are committed. `abandon` cancels it."""
        self._actions.append(action)
        self._host.wake()

    def defer_effects(self, effects: i64) -> None:
        """Let the latest `effects` effects wait in the buffer until something else starts a
        batch. They must be durable by other records, as replies that show them do not wait."""
        self._deferrable += effects

    def end_deferral(self) -> None:
        self._deferrable = 0

    def flush(self, include_deferrable: bool = True) -> None:
        """End a turn: hand its effects to the gate, and send or hold its replies."""
        self._is_flushing = True
        self.pack()
        self._is_flushing = False
        clients, self._clients = self._clients, []
        if include_deferrable or len(self._actions) > 0:
            self._deferrable = 0
        has_effects = len(self._effect_buffer.effects) > self._deferrable
        submitted_at = self._clock.steady() if has_effects else 0.0
        if has_effects or len(self._actions) > 0 or _any_saw_data(clients):
            if has_effects:
                self._deferrable = 0
            try:
                self._ticket = self.gate.submit(self._effect_buffer.take() if has_effects else [])
            except CommandError as error:
                self._actions, submitted_at = [], 0.0
                for client in clients:
                    if client.saw_data:
                        _replace_output(client, b"", error.message)
        held = _HeldReplies(self._ticket, submitted_at)
        for client in clients:
            client.in_outbox = False
            if client.saw_data:
                client.saw_data = False
                client.ticket = self._ticket
            self._dispatch(client, held)
        held.actions, self._actions = self._actions, held.actions
        if len(held.clients) > 0 or len(held.actions) > 0 or submitted_at != 0.0:
            self._held.append(held)
            self.release(self.released)

    def flush_dataless(self) -> None:
        """In the middle of a script, send only the replies that show no data."""
        for carrier in self._carriers.copy():
            carrier.pack_dataless()
        for client in self._clients.copy():
            if not (client.saw_data or client.running or client.held_bytes):
                self._send(client, client.reply.take())

    def release(self, ticket: i64) -> None:
        """Send the replies that waited for `ticket` or an earlier one."""
        self.released = max(self.released, ticket)
        while self._held and self._held[0].ticket <= ticket:
            held = self._held.popleft()
            if held.submitted_at != 0.0:
                seconds = self._clock.steady() - held.submitted_at
                self.commit_times.seconds += seconds
                self.commit_times.count_call(seconds)
            for index, client in enumerate(held.clients):
                reply = held.replies[index]
                client.held_bytes -= len(reply)
                self._send(client, reply)
            for action in held.actions:
                action()

    def abandon(self) -> None:
        """Give up on uncommitted writes. Their outcome is unknown, so the clients that wait for
        them are disconnected. Effects that were not yet submitted are dropped."""
        self.pack()
        self._effect_buffer.take()
        self._deferrable = 0
        self._actions = []
        in_doubt = [client for client in self._clients if client.saw_data]
        while self._held:
            in_doubt += self._held.popleft().clients
        self.released = self._ticket
        for listener in self.abandoned:
            listener()
        for client in in_doubt:
            client.kill()

    def refuse_held(self, message: str) -> None:
        """Replace the held replies with an error, because their commit cannot proceed."""
        withheld: dict[Client, list[bytes]] = {}
        for held in self._held:
            for index, client in enumerate(held.clients):
                withheld.setdefault(client, []).append(held.replies[index])
            held.clients, held.replies = [], []
        for client, replies in withheld.items():
            client.held_bytes = client.ticket = 0
            if client.proxied or client.running:
                # A proxy then resumes its stream, and so learns what has run.
                # A running script's reply is yet to come, and would follow the error.
                client.kill()
                continue
            _replace_output(client, b"".join(replies), message)
            self.add(client)

    def _dispatch(self, client: Client, held: _HeldReplies) -> None:
        if client.gone:
            return
        if client.reply.overflowed or 0 < client.output_limit < client.unsent():
            self.overflows += 1
            client.kill()
            return
        self._send_or_hold(client, client.reply.take_some(), held)
        while client.reply.size() > 0 and not client.gone:
            self._send_or_hold(client, client.reply.take_some(), held)

    def _send_or_hold(self, client: Client, reply: bytes, held: _HeldReplies) -> None:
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
            self.writes += 1
            client.outlet.send(reply)
        if client.closing:
            if client.held_bytes == 0 and client.reply.size() == 0:
                client.outlet.close()
        elif client.outlet.backlog == 0:
            client.drained()


def _replace_output(client: Client, withheld: bytes, message: str) -> None:
    """Replace the output with one error. Unless that replaces exactly one reply, the client could
    no longer match replies to requests, so its connection is closed."""
    if client.proxied:
        client.kill()
        return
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
