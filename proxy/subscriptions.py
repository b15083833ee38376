"""A subscriber's own connections to the nodes.

Channels and patterns are subscribed at one primary, the home, where PUBLISH goes too: its counts
are then those of one Redis, however many proxies there are. A shard channel is subscribed at its
slot's primary, and keyspace events, which stay on their node, at every primary.
"""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, cast

from slotwise.cluster.slots import key_slot
from slotwise.node.pubsub.broker import EVENT_CHANNELS, NO_EVENT
from slotwise.node.wire.interfaces import Outlet, Receiver
from slotwise.node.wire.reply import encode_request
from slotwise.node.wire.responses import ResponseSplitter, decode
from slotwise.proxy.request import HOME_SLOT, NodeRun
from slotwise.proxy.session import Session

_MARKER = encode_request([b"PROXY", b"EPOCH"])
_MESSAGES = (b">3\r\n$7\r\nmessage\r\n", b">4\r\n$8\r\npmessage\r\n")
_SHARD_MESSAGE = b">3\r\n$8\r\nsmessage\r\n"
_SHARD_UNSUBSCRIBED = b">3\r\n$12\r\nsunsubscribe\r\n"
_NO_RIGHT = (b"-NOPERM", b"-NOAUTH", b"-WRONGPASS")
_GLOB_SIGN = re.compile(rb"[*?[\\]")


class Topic(NamedTuple):
    # The command that asks for it, in lower case.
    verb: bytes
    name: bytes

    def is_on_every_shard(self) -> bool:
        if self.verb == b"psubscribe":
            fixed = _GLOB_SIGN.split(self.name, maxsplit=1)[0]
            return any(fixed[: len(each)] == each[: len(fixed)] for each in EVENT_CHANNELS)
        return self == MONITOR or (
            self.verb == b"subscribe" and self.name.startswith(EVENT_CHANNELS)
        )


MONITOR = Topic(b"monitor", b"")


class Subscriber:
    def __init__(self, session: Session, progressed: Callable[["Subscriber"], None]) -> None:
        self.session = session
        self.progressed = progressed
        self.links: dict[NodeRun, SubscriptionLink] = {}
        # Set when a node lacks a subscription that it should have.
        self.needs_repair = False
        # Messages that must not come before a confirmation that is being prepared.
        self.held: list[bytes] | None = None
        self._topics: set[Topic] = set()

    @property
    def is_waiting(self) -> bool:
        return any(link.unconfirmed for link in self.links.values())

    def add(self, topics: list[Topic]) -> None:
        self._topics.update(topics)
        if any(link.login != self.session.login for link in self.links.values()):
            self.close()
            topics = list(self._topics)
        for peer, wanted in self._by_peer(topics).items():
            self._link_to(peer).change(wanted, set())

    def remove(self, topics: list[Topic]) -> None:
        self._topics.difference_update(topics)
        for link in self.links.values():
            link.change(set(), set(topics))

    def is_empty(self) -> bool:
        return not self._topics

    def repair(self) -> list[NodeRun]:
        """Bring the links in line with the map. Returns the nodes that were asked for more."""
        self.needs_repair = False
        plan = self._by_peer(self._topics)
        for peer in self.links.keys() - plan.keys():
            self.links.pop(peer).close()
        grown = []
        for peer, wanted in plan.items():
            link = self._link_to(peer)
            if wanted - link.topics:
                grown.append(peer)
            link.change(wanted, link.topics - wanted)
        return grown

    def close(self) -> None:
        while self.links:
            self.links.popitem()[1].close()

    def pass_on(self, message: bytes) -> None:
        if message.startswith(b">") and not self.session.reply.resp3:
            message = b"*" + message[1:]
        if self.held is None:
            self.session.push(message)
        else:
            self.held.append(message)

    def _by_peer(self, topics: Iterable[Topic]) -> dict[NodeRun, set[Topic]]:
        pool = self.session.pool
        plan: dict[NodeRun, set[Topic]] = {}
        for topic in topics:
            owner = pool.owners[key_slot(topic.name) if topic.verb == b"ssubscribe" else HOME_SLOT]
            for stream in pool.shards if topic.is_on_every_shard() else [owner] if owner else []:
                if stream.node is not None:
                    plan.setdefault(stream.node, set()).add(topic)
        return plan

    def _link_to(self, peer: NodeRun) -> "SubscriptionLink":
        if peer not in self.links:
            link = self.links[peer] = SubscriptionLink(self, peer)
            self.session.pool.dial(peer.host, peer.port, link, link.opened)
        return self.links[peer]


class SubscriptionLink(Receiver):
    """Speaks RESP3, in which messages cannot be mistaken for replies."""

    def __init__(self, subscriber: Subscriber, peer: NodeRun) -> None:
        self.login = subscriber.session.login
        self.topics: set[Topic] = set()
        # How many changes the node has not confirmed.
        self.unconfirmed = 0
        self._subscriber = subscriber
        self._peer = peer
        self._splitter = ResponseSplitter()
        self._outlet: Outlet | None = None
        self._unsent = encode_request([b"PROXY", b"READY"])
        self._unsent += encode_request([b"PROXY", b"ATTACH", b"SHARED", b"0", *self.login, b"3"])
        self._is_attached = False
        self._may_be_event = True

    def change(self, added: set[Topic], removed: set[Topic]) -> None:
        added, removed = added - self.topics, removed & self.topics
        if not (added or removed):
            return
        self.topics |= added
        self.topics -= removed
        requests = [[topic.verb] if topic == MONITOR else [*topic] for topic in added]
        requests += [[verb.replace(b"sub", b"unsub"), name] for verb, name in removed]
        self.unconfirmed += 1
        self._unsent += b"".join(map(encode_request, requests)) + _MARKER
        self._flush()

    def opened(self, outlet: Outlet) -> None:
        self._outlet = outlet
        if self._is_current():
            self._flush()
        else:
            outlet.abort()

    def close(self) -> None:
        if self._outlet is not None:
            self._outlet.abort()

    def received(self, data: bytes) -> None:
        self._splitter.feed(data)
        while self._is_current() and (reply := self._splitter.next()) is not None:
            if reply.startswith(_MESSAGES):
                self._pass_on_once(reply)
            elif reply.startswith(_SHARD_MESSAGE) or (reply[:1] == b"+" and reply[1:2].isdigit()):
                self._subscriber.pass_on(reply)
            else:
                self._note(reply)

    def closed(self) -> None:
        if self._is_current():
            del self._subscriber.links[self._peer]
            self._subscriber.needs_repair = True
            self._subscriber.progressed(self._subscriber)

    def _pass_on_once(self, message: bytes) -> None:
        # Every node gets what is published, so only the home's copy counts.
        home = self._subscriber.session.pool.owners[HOME_SLOT]
        is_home = home is not None and home.node is self._peer
        may_be_event, self._may_be_event = self._may_be_event, True
        if is_home or (may_be_event and _channel_of(message).startswith(EVENT_CHANNELS)):
            self._subscriber.pass_on(message)

    def _note(self, reply: bytes) -> None:
        subscriber = self._subscriber
        if reply.startswith(b":") and not self._is_attached:
            self._is_attached = True
        elif reply.startswith(b":"):
            self.unconfirmed -= 1
            subscriber.progressed(subscriber)
        elif reply == NO_EVENT:
            self._may_be_event = False
        elif reply.startswith(_NO_RIGHT):
            # As Redis does with a subscriber whose user has lost the right.
            subscriber.session.kill()
        elif reply.startswith((b"-", b"!")):
            self.close()
        elif reply.startswith(_SHARD_UNSUBSCRIBED) and not self.unconfirmed:
            self.topics.discard(Topic(b"ssubscribe", cast(list[bytes], decode(reply))[1]))
            subscriber.needs_repair = True

    def _flush(self) -> None:
        if self._outlet is not None:
            self._outlet.send(self._unsent)
            self._unsent = b""

    def _is_current(self) -> bool:
        return self._subscriber.links.get(self._peer) is self


def _channel_of(message: bytes) -> bytes:
    return cast(list[bytes], decode(message))[-2]
