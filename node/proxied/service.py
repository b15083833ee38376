"""The proxies' streams at one node: it opens them, ends them, and drops what nobody came back for.

Invariants:
- A stream to the shard is open only while this node leads, and never outlasts that term.
- A proxy has one such stream. Its earlier one is closed and packed before the next is answered.
- The messages among the kept events go out again before any stream of a new term is answered.
- A proxy learns from Resumed whether events that it never had were dropped.
"""

from typing import Final

from slotwise.cluster.map import Shard
from slotwise.node.access.users import Access
from slotwise.node.clustering.marks import Marks
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import TICK_SECONDS
from slotwise.node.engine.interfaces import InfoSections, Service
from slotwise.node.proxied.client import ProxiedClient, RealPeer
from slotwise.node.proxied.messages import (
    Ended,
    Identity,
    Item,
    Outcome,
    Publications,
    Resume,
    Resumed,
    Settled,
    Slice,
    decode_events,
    encode,
)
from slotwise.node.proxied.slices import Slices
from slotwise.node.proxied.stream import ProxyStream
from slotwise.node.proxied.subscriber import StreamSubscribers
from slotwise.node.pubsub.broker import Relay
from slotwise.node.replication.context import ShardContext
from slotwise.node.replication.role import RoleListener
from slotwise.node.scripting.runner import Runner
from slotwise.node.txn.one_shots import one_shot_id
from slotwise.node.txn.service import Transactions
from slotwise.node.wire.errors import CommandError, may_retry

# An idle stream gets an empty frame this often, which keeps the proxy's idea of the time current.
_TICKS_BETWEEN_FRAMES: Final = 10


class ProxyStreams(Service, RoleListener):
    def __init__(
        self,
        context: ShardContext,
        transactions: Transactions,
        access: Access,
        marks: Marks,
        relay: Relay,
        runner: Runner,
        subscribers: StreamSubscribers,
    ) -> None:
        super().__init__(context.engine)
        self._context = context
        self._access = access
        self._marks = marks
        self._relay = relay
        self._subscribers = subscribers
        self._records = transactions.records
        self._one_shots = transactions.one_shots
        self._slices = Slices(self.engine, context.topology.router, transactions, runner)
        self._led = ""
        self._has_republished = self._is_republishing = False
        self._waiting: dict[ProxyStream, Resume] = {}
        self._open: dict[bytes, ProxyStream] = {}
        # For how many ticks each proxy that has kept events has been away.
        self._absences: dict[bytes, int] = {}
        self._ticks = 0
        self._one_shots.is_connected = self._open.__contains__
        self._one_shots.resolved = self._tell_outcome

    def accept(self, connection: Client) -> None:
        """The connection's further input is batches."""
        connection.proxied = True
        connection.stream = ProxyStream(
            connection, self, self._records, self._marks, self._relay, self._access.may_split
        )

    def started_leading(self, shard: Shard) -> None:
        self._led, self._has_republished = shard.id, False
        self._resume_waiting()

    def stopped_leading(self) -> None:
        self._led, self._absences = "", {}
        for stream in list(self._open.values()):
            stream.connection.kill()

    def identify(self, stream: ProxyStream, identity: Identity) -> None:
        client = stream.clients.get(identity.client)
        if identity.is_new:
            if client is not None:
                client.kill()
            peer = RealPeer(identity.peer, identity.local)
            client = ProxiedClient(self.engine, stream, identity.client, peer)
            stream.clients[identity.client] = client
            self.engine.add_carried(client)
        elif client is None:
            return
        client.reply.resp3, client.name = identity.resp3, identity.name
        client.touches_keys, client.peer.has_hung_up = identity.touches_keys, identity.has_hung_up
        try:
            self._log_in(client, identity)
        except CommandError as error:
            client.refusal = error.message
            if may_retry(error):
                client.kill()

    def take(self, stream: ProxyStream, item: Item) -> None:
        if type(item) is Slice:
            self._slices.take(stream, item)
        elif type(item) is Outcome:
            self._take_outcome(stream, item)
        elif type(item) is Settled:
            self._one_shots.settled(one_shot_id(stream.proxy, item.number))
        elif type(item) is Resume:
            self._resume(stream, item)
        else:
            self._subscribers.take(stream, item)

    def stream_closed(self, stream: ProxyStream) -> None:
        self._subscribers.stream_closed(stream)
        self._waiting.pop(stream, None)
        if self._open.get(stream.proxy) is stream:
            del self._open[stream.proxy]
        for its_stream, number in list(self._slices.waiting):
            if its_stream is stream:
                self._slices.stop_waiting(stream, number)

    def tick(self) -> None:
        self._ticks += 1
        for stream in list(self._open.values()):
            if not stream.is_complete and self._are_writes_safe():
                stream.connection.kill()
            elif self._ticks % _TICKS_BETWEEN_FRAMES == 0 and not stream.connection.outlet.backlog:
                stream.tell_now([])
        if self._led and self._context.writer.error is None:
            self._drop_unclaimed()
            if self.engine.space.removes_expired:
                self._forget_messages()

    def report(self, sections: InfoSections) -> None:
        sections["clients"]["proxy_streams"] = len(self._open)
        sections["memory"]["mem_kept_replies"] = sum(
            len(events) for kept in self._records.kept.values() for _, events in kept.frames
        )

    def _log_in(self, client: ProxiedClient, identity: Identity) -> None:
        databases = self.engine.space.databases
        if identity.db >= len(databases):
            raise CommandError("ERR DB index is out of range")
        client.db = databases[identity.db]
        if identity.login:
            self._access.act_as(client, *identity.login)
        else:
            self._access.client_reset(client)

    def _are_writes_safe(self) -> bool:
        """Otherwise a kept reply may be of a write that the log or enough replicas lack."""
        return self._context.writer.error is None and not self._context.barriers.writes.is_closed

    def _resume(self, stream: ProxyStream, resume: Resume) -> None:
        if not resume.shard:
            stream.tell_now([Resumed(True, False)])
            return
        if resume.shard == self._led and not self._has_republished and self._are_writes_safe():
            self._republish()
        if resume.shard != self._led or self._is_republishing:
            self._waiting[stream] = resume
            return
        self._waiting.pop(stream, None)
        if (earlier := self._open.get(resume.proxy)) is not None:
            earlier.connection.kill()
        self.engine.outbox.pack()
        self._open[resume.proxy] = stream
        stream.proxy, stream.keep_ms = resume.proxy, resume.keep_ms
        kept = self._records.kept.get(resume.proxy)
        stream.is_complete = not (kept and kept.frames) or self._are_writes_safe()
        has_dropped = kept is not None and resume.received < kept.dropped
        frames = [decode_events(e) for _, e in kept.frames] if kept and stream.is_complete else []
        for events in frames:
            others = [event for event in events if type(event) is not Publications]
            stream.has_kept_messages = stream.has_kept_messages or len(others) < len(events)
            stream.send_kept(0, others)
        number = kept.last if kept and stream.is_complete else 0
        stream.send_kept(number, [Resumed(stream.is_complete, has_dropped)])

    def _resume_waiting(self) -> None:
        self._is_republishing = False
        for stream, resume in list(self._waiting.items()):
            self._resume(stream, resume)

    def _republish(self) -> None:
        """For all proxies at once, as a node takes each origin's messages only in order."""
        self._has_republished = True
        payloads = [
            event.messages
            for kept in self._records.kept.values()
            for _, events in kept.frames
            for event in decode_events(events)
            if type(event) is Publications
        ]
        sent_away = self._relay.sent_away
        self._relay.publish_again(payloads)
        if self._relay.sent_away != sent_away:
            # Or a client's next message could reach the subscribers' node first.
            self._is_republishing = True
            self._relay.after_arrival(self._resume_waiting)

    def _forget_messages(self) -> None:
        """A node that has started since would take them for new, were they to go out again."""
        for proxy, stream in self._open.items():
            if stream.has_kept_messages and self._records.log_acknowledgement(proxy):
                stream.has_kept_messages = False

    def _take_outcome(self, stream: ProxyStream, outcome: Outcome) -> None:
        self._slices.stop_waiting(stream, outcome.number)
        name = one_shot_id(stream.proxy, outcome.number)
        if outcome.is_commit:
            if self._one_shots.commit(name):
                stream.confirm(Ended(outcome.number, True))
        # A withheld event may say that the shards have committed it.
        elif stream.is_complete and self._one_shots.abort(name):
            stream.tell_once_committed(Ended(outcome.number, False))

    def _tell_outcome(
        self, proxy: bytes, number: int, is_commit: bool, replies: list[list[bytes]]
    ) -> None:
        ended = Ended(number, is_commit, replies if is_commit else None)
        if (stream := self._open.get(proxy)) is not None:
            stream.keep(ended)
            stream.tell(ended, True)
        else:
            self._records.keep(proxy, 0, encode([ended]))

    def _drop_unclaimed(self) -> None:
        away = [p for p, kept in self._records.kept.items() if kept.frames and p not in self._open]
        self._absences = {proxy: self._absences.get(proxy, 0) + 1 for proxy in away}
        for proxy, ticks in self._absences.items():
            if ticks * TICK_SECONDS * 1000 > self._records.kept[proxy].keep_ms:
                self._records.drop_kept(proxy)
