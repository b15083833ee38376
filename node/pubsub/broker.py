"""Pub/Sub on one node: its subscriptions, and the delivery of messages to them."""

from collections.abc import Callable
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
# Only a proxy subscribes to these kinds, at every primary. The first two get keyspace events, which
# its channels and patterns then do not. A key prefix gets the names of keys that change.
EVENT_CHANNEL: Final = 3
EVENT_PATTERN: Final = 4
MONITOR: Final = 5
KEY_PREFIX: Final = 6

EVENT_CHANNELS: Final = (
    b"__keyspace@",
    b"__keyevent@",
    b"__subkeyspace@",
    b"__subkeyevent@",
    b"__subkeyspaceitem@",
    b"__subkeyspaceevent@",
)

_PREFIXES: Final = (b"", b"p", b"s")


@mypyc_attr(allow_interpreted_subclasses=True)
class Relay:
    """Numbers messages, and hands them to `Broker.deliver` on this node and the others."""

    def __init__(self) -> None:
        # Counts the messages for which proxies subscribe at another node.
        self.sent_away = 0

    def after_arrival(self, action: Callable[[], None]) -> None:
        """Call it once those nodes have all such messages so far, or after a moment."""
        raise NotImplementedError

    def publish(self, kind: int, channel: bytes, message: bytes) -> int:
        """Returns the number of receivers on this node."""
        raise NotImplementedError

    def publish_again(self, payloads: list[bytes]) -> None:
        """Messages from the log, whose origin may have failed before it passed them on."""
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class SharedSubscriber:
    """Stands for all of one proxy's subscribers."""

    def __init__(self) -> None:
        # By kind and name, the number of its clients.
        self.counts: list[dict[bytes, int]] = [{} for _ in range(KEY_PREFIX + 1)]

    def topics_matching(self, kind: int, channel: bytes) -> list[tuple[int, bytes]]:
        topics = [(kind, channel)] if channel in self.counts[kind] else []
        if kind != SHARD_CHANNEL:
            patterns = PATTERN if kind == CHANNEL else EVENT_PATTERN
            topics += [(patterns, p) for p in self.counts[patterns] if glob_matches(p, channel)]
        return topics

    def receivers(self, kind: int, channel: bytes) -> int:
        receivers = 0
        for its_kind, name in self.topics_matching(kind, channel):
            receivers += self.counts[its_kind][name]
        return receivers

    def send(self, kind: int, channel: bytes, body: bytes, origin: int, number: int) -> None:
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
        self.shared: list[SharedSubscriber] = []
        self.relay: Relay | None = None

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
        if self.relay is None:
            return self.deliver(kind, channel, message)
        return self.relay.publish(kind, channel, message)

    def names(self, kind: int) -> list[bytes]:
        """Those that have subscribers."""
        names = dict.fromkeys(self.topics[kind].listeners, 0)
        for shared in self.shared:
            names.update(shared.counts[kind])
        return list(names)

    def subscribers(self, kind: int, name: bytes) -> int:
        count = len(self.topics[kind].listeners.get(name, ()))
        for shared in self.shared:
            count += shared.counts[kind].get(name, 0)
        return count

    def receivers(self, kind: int, channel: bytes) -> int:
        """What `publish` would return."""
        receivers = self.subscribers(kind, channel)
        if kind == CHANNEL:
            for pattern in self.names(PATTERN):
                if glob_matches(pattern, channel):
                    receivers += self.subscribers(PATTERN, pattern)
        return receivers

    def deliver(
        self, kind: int, channel: bytes, message: bytes, origin: int = 0, number: int = 0
    ) -> int:
        """To this node's subscribers only. A keyspace event has the kind EVENT_CHANNEL."""
        receivers = 0
        topics = self.topics[CHANNEL if kind == EVENT_CHANNEL else kind]
        if channel in topics.listeners:
            words = [topics.prefix + b"message", channel, message]
            receivers += _send(topics.listeners[channel], words)
        if kind != SHARD_CHANNEL:
            for pattern, clients in self.topics[PATTERN].listeners.items():
                if glob_matches(pattern, channel):
                    receivers += _send(clients, [b"pmessage", pattern, channel, message])
        for shared in self.shared:
            count = shared.receivers(kind, channel)
            if count > 0:
                receivers += count
                shared.send(kind, channel, message, origin, number)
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
        stats["pubsub_channels"] = len(self.names(CHANNEL))
        stats["pubsub_patterns"] = len(self.names(PATTERN))
        stats["pubsubshard_channels"] = len(self.names(SHARD_CHANNEL))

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


def _send(clients: dict[Client, None], words: list[bytes]) -> int:
    array = encode_request(words)
    push = b""
    for client in clients:
        if client.reply.resp3 and len(push) == 0:
            push = b">" + array[1:]
        client.push(push if client.reply.resp3 else array)
    return len(clients)
