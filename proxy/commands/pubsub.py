"""Subscribing and MONITOR. The proxy's own Broker makes the confirmations, and fans messages out.

A client joins the Broker as the primaries' confirmation arrives, and leaves it likewise. So it gets
the messages whose PUBLISH counted it, and none before its own confirmation.
"""

import re
from typing import cast

from slotwise.cluster.config import ClusterConfig
from slotwise.cluster.slots import HOME_SLOT, key_slot
from slotwise.node.access.entries import user_of
from slotwise.node.access.users import may_stay_subscribed
from slotwise.node.clients.limits import ClientLimits
from slotwise.node.engine.client import Client
from slotwise.node.engine.interfaces import Service
from slotwise.node.pubsub.broker import (
    CHANNEL,
    EVENT_CHANNEL,
    EVENT_CHANNELS,
    EVENT_PATTERN,
    MONITOR,
    PATTERN,
    SHARD_CHANNEL,
    Broker,
)
from slotwise.node.wire.errors import encoded
from slotwise.node.wire.interfaces import Outlet
from slotwise.node.wire.responses import decode
from slotwise.proxy.commands.fan_out import ask_shards, concatenated
from slotwise.proxy.multistep import (
    OK,
    Steps,
    ask,
    check_permission,
    checked,
    current_command,
    here,
    multistep,
    rendered,
)
from slotwise.proxy.services import proxy_of
from slotwise.proxy.session import Session
from slotwise.proxy.subscriptions import Confirmation, Subscriptions, Topic

_SUBSCRIBE = {b"subscribe": CHANNEL, b"psubscribe": PATTERN, b"ssubscribe": SHARD_CHANNEL}
_UNSUBSCRIBE = {verb.replace(b"sub", b"unsub"): kind for verb, kind in _SUBSCRIBE.items()}
_GLOB_SIGN = re.compile(rb"[*?[\\]")
# How long the proxy's map may take to catch up with a node's.
_DISPUTE_MILLISECONDS = 1000


class Subscribers(Service):
    """Ends the subscriptions of clients that leave, or whose users lose the right to them."""

    def __init__(self, subscriptions: Subscriptions, broker: Broker, limits: ClientLimits) -> None:
        super().__init__(broker.engine)
        self._subscriptions = subscriptions
        self._broker = broker
        self._limits = limits
        self._config = ClusterConfig()
        # A node has allowed these to subscribe, but it may have been behind the map. By time.
        self._unchecked: dict[Client, int] = {}

    def note(self, client: Client) -> None:
        self._unchecked[client] = self.engine.space.now

    def follow(self, config: ClusterConfig) -> None:
        old, self._config = self._config, config
        if config.version != old.version:
            changed = {name for name, entry in config.users.items() if entry != old.users.get(name)}
            self._check([c for c in self.engine.clients.values() if encoded(c.user) in changed])

    def tick(self) -> None:
        latest = self.engine.space.now - _DISPUTE_MILLISECONDS
        due = [client for client, when in self._unchecked.items() if when <= latest]
        for client in due:
            del self._unchecked[client]
        self._check(due)

    def client_reset(self, client: Client) -> None:
        self._limits.monitors.discard(client)
        self._unchecked.pop(client, None)
        if topics := self._subscriptions.topics_of(client):
            self._subscriptions.remove(client, topics)

    def _check(self, clients: list[Client]) -> None:
        names = {encoded(client.user) for client in clients if client.subscriptions}
        users = {name: user_of(name, self._config.users.get(name)) for name in names}
        for client in clients:
            user = users.get(encoded(client.user))
            if user is not None and not may_stay_subscribed(self._broker, client, user):
                client.kill()


class QueuedSubscriptions:
    """Those of a MULTI. They begin before it runs, so that no message that follows it is missed.
    A stand-in collects the messages until the client has had the confirmations."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._stand_in = session.engine.internal_client()
        self._stand_in.outlet = self._collected = _Collector(session)
        self._stand_in.reply.resp3 = session.reply.resp3
        self._touched: list[Topic] = []

    @staticmethod
    def takes(args: list[bytes]) -> bool:
        verb = args[0].lower()
        return verb in _SUBSCRIBE or verb in _UNSUBSCRIBE or verb == b"monitor"

    def begin(self, args: list[bytes]) -> Steps[None]:
        session, kind = self._session, _SUBSCRIBE.get(args[0].lower(), SHARD_CHANNEL)
        # Redis refuses SSUBSCRIBE and MONITOR here, as `confirm` will.
        if kind == SHARD_CHANNEL:
            yield from check_permission(session, args)
            return
        topics = proxy_of(session).broker.topics[kind]
        self._touched += [(kind, name) for name in args[1:]]
        yield from _listen(session, args, [(kind, name) for name in args[1:]])
        for name in args[1:]:
            if name not in topics.by_client.get(session, ()):
                topics.add(self._stand_in, name)

    def confirm(self, args: list[bytes]) -> bytes:
        session = self._session
        if args[0].lower() in _UNSUBSCRIBE:
            self._touched += _to_leave(session, args)
        session.may_block = False
        reply = here(session, args)
        session.may_block = True
        return reply

    def messages(self) -> bytes:
        return b"".join(self._collected.parts) + self._stand_in.reply.take()

    def end(self) -> None:
        proxy_of(self._session).broker.client_reset(self._stand_in)
        self._stand_in.gone = True
        _withdraw_unused(self._session, self._touched)


class _Collector(Outlet):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.parts: list[bytes] = []
        self._session = session
        self._size = 0

    def send(self, data: bytes) -> None:
        self._size += len(data)
        if 0 < proxy_of(self._session).limits.subscriber_limit() < self._size:
            self._session.kill()
        else:
            self.parts.append(data)


@multistep("subscribe", "psubscribe", "ssubscribe")
def subscribe(session: Session, args: list[bytes]) -> Steps[bytes]:
    topics = [(_SUBSCRIBE[args[0].lower()], name) for name in args[1:]]
    try:
        yield from _listen(session, args, topics)
        return _confirmations(session, args)
    finally:
        _withdraw_unused(session, topics)


@multistep("unsubscribe", "punsubscribe", "sunsubscribe")
def unsubscribe(session: Session, args: list[bytes]) -> Steps[bytes]:
    topics = _with_events(_to_leave(session, args))
    yield from confirmed(session, proxy_of(session).subscriptions.remove(session, topics))
    return _confirmations(session, args)


@multistep("monitor")
def monitor(session: Session, args: list[bytes]) -> Steps[bytes]:
    proxy = proxy_of(session)
    yield from check_permission(session, args)
    yield from confirmed(session, proxy.subscriptions.add(session, [(MONITOR, b"")]))
    proxy.limits.monitors.add(session)
    proxy.limits.classify(session)
    return OK


@multistep("pubsub|shardchannels")
def shard_channels(session: Session, args: list[bytes]) -> Steps[bytes]:
    return concatenated(list(map(checked, (yield from ask_shards(session, args)))))


@multistep("pubsub|shardnumsub")
def shard_numsub(session: Session, args: list[bytes]) -> Steps[bytes]:
    replies = yield from ask_shards(session, args)
    counts = [cast(list[int], decode(checked(reply)))[1::2] for reply in replies]
    totals = map(sum, zip(*counts, strict=True))
    return rendered(session, [each for pair in zip(args[2:], totals, strict=True) for each in pair])


def confirmed(session: Session, confirmation: Confirmation) -> Steps[bool]:
    if confirmation.awaited > 0:
        confirmation.arrived = session.all_replied
        yield []
    return confirmation.is_whole


def _listen(session: Session, args: list[bytes], topics: list[Topic]) -> Steps[None]:
    proxy, events = proxy_of(session), _with_events(topics)[len(topics) :]
    slots = {key_slot(name) if kind == SHARD_CHANNEL else HOME_SLOT for kind, name in topics}
    while True:
        # The check goes to each shard to subscribe at, so the client waits while one is down.
        by_shard = {session.pool.owners[slot]: slot for slot in sorted(slots)}
        for slot in by_shard.values():
            checked((yield from ask(session.request([b"PROXY", b"CHECK", *args], slot))))
        if events:
            yield from confirmed(session, proxy.subscriptions.add(session, events))
        if (yield from confirmed(session, proxy.subscriptions.add(session, topics))):
            proxy.subscribers.note(session)
            return


def _with_events(topics: list[Topic]) -> list[Topic]:
    """Followed by the topics for the keyspace events that they could match."""
    events = []
    for kind, name in topics:
        if kind == CHANNEL and name.startswith(EVENT_CHANNELS):
            events.append((EVENT_CHANNEL, name))
        elif kind == PATTERN:
            fixed = _GLOB_SIGN.split(name, maxsplit=1)[0]
            if any(fixed[: len(each)] == each[: len(fixed)] for each in EVENT_CHANNELS):
                events.append((EVENT_PATTERN, name))
    return topics + events


def _to_leave(session: Session, args: list[bytes]) -> list[Topic]:
    kind = _UNSUBSCRIBE[args[0].lower()]
    names = args[1:] or proxy_of(session).broker.topics[kind].names_of(session)
    return [(kind, name) for name in names]


def _withdraw_unused(session: Session, topics: list[Topic]) -> None:
    """Those that the client does not have in the Broker."""
    proxy = proxy_of(session)
    held = [each.by_client.get(session, ()) for each in proxy.broker.topics]
    if unused := [(kind, name) for kind, name in topics if name not in held[kind]]:
        proxy.subscriptions.remove(session, _with_events(unused))


def _confirmations(session: Session, args: list[bytes]) -> bytes:
    # CLIENT REPLY OFF silences replies, but not these.
    current_command(session).is_shown = True
    muted, session.muted = session.muted, 0
    confirmations = here(session, args)
    session.muted = muted
    return confirmations
