"""CLIENT ONCE: a write's reply is logged with its effects, and a retry with the same token gets
it."""

from collections.abc import Callable

from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Service
from slotwise.node.txn.records import TxnRecords
from slotwise.node.wire.errors import encoded


class Tokens(Service):
    def __init__(self, engine: Engine, records: TxnRecords) -> None:
        super().__init__(engine)
        self._records = records
        self._holders: dict[bytes, Client] = {}
        self._held: dict[Client, bytes] = {}
        # Each client's last answered token. Its next token shows that it got that reply.
        self._answered: dict[Client, bytes] = {}

    def give(self, client: Client, name: bytes) -> None:
        """Closes an older connection that still waits with this token, or both might pop an
        item."""
        token = encoded(client.user) + b" " + name
        self._release(client)
        if (older := self._holders.get(token)) is not None:
            self._release(older)
            if older.token == token:
                older.kill()
        self._holders[token] = client
        self._held[client] = client.token = token

    def run(self, client: Client, run: Callable[[], None]) -> None:
        if client.outlet.peer_has_left():
            # The sender may have retried elsewhere already, and would never fetch this reply.
            client.kill()
            return
        reply = self._records.reply_to(client.token)
        if reply is not None:
            client.saw_data = True
            self._answered[client] = client.token
            if client.transaction is not None:
                client.end_transaction()
        else:
            effect_buffer = self.engine.space.effect_buffer
            logged = len(effect_buffer.effects)
            output, client.reply = client.reply, client.new_message()
            run()
            output.resp3 = client.reply.resp3
            reply, client.reply = client.reply.take(), output
            if client.wait is None and len(effect_buffer.effects) > logged:
                self.keep(client, reply)
        client.reply.raw(reply)
        if client.wait is None:
            client.token = b""

    def keep(self, client: Client, reply: bytes) -> None:
        self._records.keep_reply(client.token, reply, self._answered.get(client, b""))
        self._answered[client] = client.token

    def client_reset(self, client: Client) -> None:
        client.token = b""
        self._release(client)
        self._answered.pop(client, None)

    def _release(self, client: Client) -> None:
        if (token := self._held.pop(client, None)) is not None:
            del self._holders[token]
