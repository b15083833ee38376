"""Pub/Sub on one node: its subscriptions, and the delivery of messages to them."""

from functools import partial
from typing import Final

from mypy_extensions import mypyc_attr

from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import InfoSections, Service
from slotwise.node.store.glob import glob_matches
from slotwise.node.wire.reply import encode_request

CHANNEL: Final = 0
PATTERN: Final = 1
SHARD_CHANNEL: Final = 2

EVENT_CHANNELS: Final = (b"__keyspace@", b"__keyevent@")
# A proxy takes keyspace events from every shard, but published messages from only one. This marker
# precedes a message that a client published on an event channel, to tell them apart.
NO_EVENT: Final = b">1\r\n+published\r\n"

_PREFIXES: Final = (b"", b"p", b"s")


@mypyc_attr(allow_interpreted_subclasses=True)
class Relay:
    """Carries messages to other nodes, which hand them to `Broker.deliver`. It is called only
    once what was written before the message is committed."""

    def publish(self, kind: int, channel: bytes, message: bytes) -> None:
        raise NotImplementedError


class Topics:
    """The subscriptions of one kind."""

    def __init__(self, kind: int) -> None:
        self.prefix = _PREFIXES[kind]
        self.listeners: dict[bytes, dict[Client, None]] = {}
        self.by_client: dict[Client, dict[bytes, None]] = {}

    def names_of(self, client: Client) -> list[bytes]:
        return list(self.by_client.get(client, ()))

    def count_of(self, client: Client) -> int:
        return len(self.by_client.get(client, ()))

    def add(self, client: Client, name: bytes) -> None:
        names = self.by_client.setdefault(client, {})
        if name not in names:
            names[name] = None
            self.listeners.setdefault(name, {})[client] = None
            client.subscriptions += 1

    def remove(self, client: Client, name: bytes) -> None:
        if name not in self.by_client.get(client, ()):
            return
        client.subscriptions -= 1
        del self.by_client[client][name]
        del self.listeners[name][client]
        if not self.by_client[client]:
            del self.by_client[client]
        if not self.listeners[name]:
            del self.listeners[name]


class Broker(Service):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.topics = [Topics(CHANNEL), Topics(PATTERN), Topics(SHARD_CHANNEL)]
        self.relays: list[Relay] = []

    def subscribe(self, client: Client, kind: int, name: bytes) -> bytes:
        """Returns the confirmation, as `unsubscribe` does."""
        self.topics[kind].add(client, name)
        return self._confirmation(client, kind, b"subscribe", name)

    def unsubscribe(self, client: Client, kind: int, name: bytes | None) -> bytes:
        if name is not None:
            self.topics[kind].remove(client, name)
        return self._confirmation(client, kind, b"unsubscribe", name)

    def close_shard_channel(self, name: bytes) -> None:
        """Unsubscribe everyone, as the channel's slot has left this shard."""
        for client in list(self.topics[SHARD_CHANNEL].listeners.get(name, ())):
            client.push(self.unsubscribe(client, SHARD_CHANNEL, name))

    def publish(self, kind: int, channel: bytes, message: bytes) -> int:
        """To the whole cluster. Returns the number of receivers on this node."""
        for relay in self.relays:
            self.engine.outbox.after_commit(partial(relay.publish, kind, channel, message))
        return self.deliver(kind, channel, message)

    def receivers(self, kind: int, channel: bytes) -> int:
        """What `publish` would return."""
        receivers = len(self.topics[kind].listeners.get(channel, ()))
        if kind == CHANNEL:
            for pattern, clients in self.topics[PATTERN].listeners.items():
                if glob_matches(pattern, channel):
                    receivers += len(clients)
        return receivers

    def deliver(self, kind: int, channel: bytes, message: bytes, is_event: bool = False) -> int:
        """To this node's subscribers only."""
        receivers = 0
        is_marked = kind == CHANNEL and not is_event and channel.startswith(EVENT_CHANNELS)
        topics = self.topics[kind]
        if channel in topics.listeners:
            words = [topics.prefix + b"message", channel, message]
            receivers += _send(topics.listeners[channel], words, is_marked)
        if kind == CHANNEL:
            for pattern, clients in self.topics[PATTERN].listeners.items():
                if glob_matches(pattern, channel):
                    receivers += _send(clients, [b"pmessage", pattern, channel, message], is_marked)
        return receivers

    def client_reset(self, client: Client) -> None:
        if client.subscriptions:
            for topics in self.topics:
                for name in topics.names_of(client):
                    topics.remove(client, name)

    def describe_client(self, client: Client, fields: dict[str, object]) -> None:
        for name, topics in zip(("sub", "psub", "ssub"), self.topics, strict=True):
            fields[name] = topics.count_of(client)

    def report(self, sections: InfoSections) -> None:
        subscribers = {client for topics in self.topics for client in topics.by_client}
        sections["clients"]["pubsub_clients"] = len(subscribers)
        stats = sections["stats"]
        stats["pubsub_channels"] = len(self.topics[CHANNEL].listeners)
        stats["pubsub_patterns"] = len(self.topics[PATTERN].listeners)
        stats["pubsubshard_channels"] = len(self.topics[SHARD_CHANNEL].listeners)

    def _confirmation(self, client: Client, kind: int, verb: bytes, name: bytes | None) -> bytes:
        count = self.topics[SHARD_CHANNEL].count_of(client)
        if kind != SHARD_CHANNEL:
            count = client.subscriptions - count
        message = client.new_message()
        message.push(3)
        message.bulk(self.topics[kind].prefix + verb)
        message.bulk_or_null(name)
        message.integer(count)
        return message.take()


def _send(clients: dict[Client, None], words: list[bytes], is_marked: bool) -> int:
    if is_marked:
        for client in clients:
            if client.proxied:
                client.push(NO_EVENT)
    array = encode_request(words)
    push = b""
    for client in clients:
        if client.reply.resp3 and len(push) == 0:
            push = b">" + array[1:]
        client.push(push if client.reply.resp3 else array)
    return len(clients)
