"""Requests that take effect once: a reply is logged with its effects, for a client that lost it."""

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
        # A client that goes on to another token has had the reply to this one.
        self._answered: dict[Client, bytes] = {}

    def give(self, client: Client, name: bytes) -> None:
        """An older connection with the same token must not take a second item."""
        token = encoded(client.user) + b" " + name
        self._take_back(client)
        if (older := self._holders.get(token)) is not None:
            self._take_back(older)
            if older.token == token:
                older.kill()
        self._holders[token] = client
        self._held[client] = client.token = token

    def run(self, client: Client, run: Callable[[], None]) -> None:
        if client.outlet.peer_has_left():
            # Its sender may have had another answer already, and would never ask for this one.
            client.kill()
            return
        reply = self._records.reply_to(client.token)
        if reply is not None:
            client.saw_data = True
            self._answered[client] = client.token
        else:
            effect_buffer = self.engine.space.effect_buffer
            logged = len(effect_buffer.effects)
            output, client.reply = client.reply, client.new_message()
            run()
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
        self._take_back(client)
        self._answered.pop(client, None)

    def _take_back(self, client: Client) -> None:
        if (token := self._held.pop(client, None)) is not None:
            del self._holders[token]
