"""Subscriptions and MONITOR. The proxy's own Broker counts them and makes the confirmations."""

from typing import cast

from slotwise.cluster.slots import key_slot
from slotwise.node.clients.limits import ClientLimits
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Service
from slotwise.node.pubsub.broker import CHANNEL, PATTERN, SHARD_CHANNEL
from slotwise.node.wire.responses import decode
from slotwise.proxy.commands.fan_out import ask_shards, concatenated
from slotwise.proxy.multistep import (
    OK,
    Steps,
    ask,
    checked,
    current_command,
    here,
    multistep,
    rendered,
)
from slotwise.proxy.pool import Pool
from slotwise.proxy.request import HOME_SLOT, NodeRun
from slotwise.proxy.services import proxy_of
from slotwise.proxy.session import Session
from slotwise.proxy.subscriptions import MONITOR, Subscriber, Topic

_KINDS = {b"subscribe": CHANNEL, b"psubscribe": PATTERN, b"ssubscribe": SHARD_CHANNEL}
# For how long at most a new primary gets no requests while subscribers move to it.
_SETTLING_SECONDS = 1.0


class Subscribers(Service):
    def __init__(self, engine: Engine, pool: Pool, limits: ClientLimits) -> None:
        super().__init__(engine)
        self._pool = pool
        self._limits = limits
        self._all: dict[Client, Subscriber] = {}
        self._sleeping: set[Subscriber] = set()
        self._moving: set[Subscriber] = set()
        self._settling: set[NodeRun] = set()
        self._settled_by = 0.0

    def of(self, session: Session) -> Subscriber:
        if session not in self._all:
            self._all[session] = Subscriber(session, self._progressed)
        return self._all[session]

    def confirmed(self, subscriber: Subscriber) -> Steps[None]:
        """Sleep until the nodes have confirmed the subscriber's changes."""
        if subscriber.is_waiting:
            self._sleeping.add(subscriber)
            yield []

    def follow_map(self) -> None:
        """Hold a new primary's requests until subscriptions reach it, or messages are lost."""
        for subscriber in list(self._all.values()):
            for peer in subscriber.repair():
                peer.is_settling = True
                self._settling.add(peer)
                self._moving.add(subscriber)
                self._settled_by = self._pool.now + _SETTLING_SECONDS
            self._progressed(subscriber)

    def tick(self) -> None:
        for subscriber in [each for each in self._all.values() if each.needs_repair]:
            subscriber.repair()
            self._progressed(subscriber)
        if self._settling and (not self._moving or self._pool.now > self._settled_by):
            self._settle()

    def client_reset(self, client: Client) -> None:
        self._limits.monitors.discard(client)
        if (subscriber := self._all.pop(client, None)) is not None:
            subscriber.close()
            self._sleeping.discard(subscriber)
            self._moving.discard(subscriber)

    def _progressed(self, subscriber: Subscriber) -> None:
        if subscriber.is_waiting:
            return
        if subscriber in self._moving and not subscriber.needs_repair:
            self._moving.remove(subscriber)
            if not self._moving:
                self._settle()
        if subscriber in self._sleeping:
            self._sleeping.remove(subscriber)
            subscriber.session.all_replied()

    def _settle(self) -> None:
        self._moving.clear()
        while self._settling:
            self._settling.pop().is_settling = False
        self._pool.retry_now()


@multistep("subscribe", "psubscribe", "ssubscribe")
def subscribe(session: Session, args: list[bytes]) -> Steps[bytes]:
    yield from _listen(session, args, [Topic(args[0].lower(), name) for name in args[1:]])
    return _confirmations(session, args)


@multistep("unsubscribe", "punsubscribe", "sunsubscribe")
def unsubscribe(session: Session, args: list[bytes]) -> Steps[bytes]:
    subscribers, verb = proxy_of(session).subscribers, args[0].lower().replace(b"un", b"")
    names = args[1:] or proxy_of(session).broker.topics[_KINDS[verb]].names_of(session)
    subscriber = subscribers.of(session)
    subscriber.remove([Topic(verb, name) for name in names])
    yield from subscribers.confirmed(subscriber)
    if subscriber.is_empty():
        subscribers.client_reset(session)
    return _confirmations(session, args)


@multistep("monitor")
def monitor(session: Session, args: list[bytes]) -> Steps[bytes]:
    yield from _listen(session, args, [MONITOR])
    limits = proxy_of(session).limits
    limits.monitors.add(session)
    limits.classify(session)
    return OK + _held_messages(session)


@multistep("pubsub|shardchannels")
def shard_channels(session: Session, args: list[bytes]) -> Steps[bytes]:
    return concatenated(list(map(checked, (yield from ask_shards(session, args)))))


@multistep("pubsub|shardnumsub")
def shard_numsub(session: Session, args: list[bytes]) -> Steps[bytes]:
    replies = yield from ask_shards(session, args)
    counts = [cast(list[int], decode(checked(reply)))[1::2] for reply in replies]
    totals = map(sum, zip(*counts, strict=True))
    return rendered(session, [each for pair in zip(args[2:], totals, strict=True) for each in pair])


def _listen(session: Session, args: list[bytes], topics: list[Topic]) -> Steps[None]:
    # The check goes to the node to subscribe at, so the client waits while that is down.
    slot = key_slot(args[1]) if topics[0].verb == b"ssubscribe" else HOME_SLOT
    checked((yield from ask(session.request([b"PROXY", b"CHECK", *args], slot))))
    subscribers = proxy_of(session).subscribers
    subscriber = subscribers.of(session)
    subscriber.held = []
    subscriber.add(topics)
    yield from subscribers.confirmed(subscriber)


def _confirmations(session: Session, args: list[bytes]) -> bytes:
    # CLIENT REPLY OFF silences replies, but not these.
    current_command(session).is_shown = True
    muted, session.muted = session.muted, 0
    confirmations = here(session, args)
    session.muted = muted
    return confirmations + (_held_messages(session) if args[0].lower() in _KINDS else b"")


def _held_messages(session: Session) -> bytes:
    subscriber = proxy_of(session).subscribers.of(session)
    held, subscriber.held = subscriber.held, None
    return b"".join(held or ())
