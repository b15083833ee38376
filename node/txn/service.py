"""Connects a node's coordinator and participant to its engine, its links and its role."""

from functools import partial
from typing import Final

from slotwise.cluster.map import ClusterMap, Shard
from slotwise.node.clustering.channel import Network
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import LOCAL, ONE_SLOT, Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import InfoSections, Service, Wait
from slotwise.node.pubsub.broker import Broker
from slotwise.node.replication.context import ShardContext
from slotwise.node.replication.role import RoleListener
from slotwise.node.scripting.libraries import Libraries
from slotwise.node.scripting.scripting import Scripting
from slotwise.node.txn import messages, plans
from slotwise.node.txn.context import TxnContext
from slotwise.node.txn.coordinator import Coordinator
from slotwise.node.txn.locks import KeySet, Locks, LockWaiter
from slotwise.node.txn.messages import Message
from slotwise.node.txn.one_shots import OneShots
from slotwise.node.txn.participant import Participant
from slotwise.node.txn.peers import PrimaryLink, PrimaryLinks
from slotwise.node.txn.records import TxnRecords
from slotwise.node.txn.supervisor import TxnSupervisor
from slotwise.node.txn.wakeups import WakeupSender
from slotwise.node.wire.errors import Code, Refusal

_STILL_LOCKED: Final = Refusal(Code.TRYAGAIN, "A key is locked by a transaction")
# For CLIENT WHOLE-CLUSTER LOCAL, whose connection may be shared.
_SHARED_TIMEOUT_MS: Final = 50
_TICKS_BETWEEN_TIDYING: Final = 50


class Transactions(RoleListener):
    def __init__(
        self,
        context: ShardContext,
        network: Network,
        records: TxnRecords,
        scripting: Scripting,
        libraries: Libraries,
        broker: Broker,
    ) -> None:
        self._engine = engine = context.engine
        self._topology = topology = context.topology
        self.records = records
        scheduler, is_busy = context.scheduler, context.control.is_busy
        peers = PrimaryLinks(topology.my_id, network, scheduler, self._receive, self._lost, is_busy)
        self._context = txn = TxnContext(
            engine=engine,
            writer=context.writer,
            scheduler=scheduler,
            topology=topology,
            peers=peers,
            records=records,
            scripting=scripting,
            libraries=libraries,
            broker=broker,
            is_busy=is_busy,
        )
        self.participant = Participant(txn)
        self.holds = self.participant.holds
        self.coordinator = Coordinator(txn, self.participant)
        self.one_shots = OneShots(txn, self.participant, self.coordinator.decisions)
        self._wakeups = WakeupSender(engine, scheduler)
        self._primaries: set[tuple[str, int]] = set()
        self._layout: object = None
        self._ticks = 0
        engine.dispatcher.supervisor = TxnSupervisor(
            engine, topology.router, self, scripting, broker
        )
        topology.listeners.append(self._follow)

    @property
    def is_settled(self) -> bool:
        """Whether no transaction is running or unacknowledged. Only then may the shard leave the
        map, as until then others may ask for its decisions, and proxies for their replies."""
        records = self.records
        return not (self.has_work_in_flight() or records.decided or records.has_kept_events())

    def rename(self, node_id: str) -> None:
        self._context.peers.local.node = node_id

    def started_leading(self, shard: Shard) -> None:
        self._context.led = shard
        self.participant.restore_prepared()
        self.one_shots.restore()
        self.coordinator.decisions.restore()

    def stopped_leading(self) -> None:
        self._context.led = None
        self.participant.step_down()
        self.one_shots.step_down()
        self.coordinator.step_down()
        self._context.peers.close_all()

    def has_work_in_flight(self) -> bool:
        return bool(self.participant.branches or self.coordinator.attempts)

    def coordinate(
        self, client: Client, command: Command, args: list[bytes], keys: list[bytes]
    ) -> None:
        if plans.stops_at_first_key(command) and self._exists_here(client, keys[0]):
            self._engine.dispatcher.call(client, command, args)
        else:
            self._engine.dispatcher.note_cross_shard(keys)
            self.coordinator.submit(client, command, args, keys)

    def wait_for_locks(
        self, client: Client, command: Command, args: list[bytes], keys: list[bytes] | None
    ) -> None:
        engine = self._engine
        wanted = KeySet(set(keys or ()), keys is None)
        waiter = LockWaiter(
            wanted, partial(engine.serve_now, client), partial(engine.time_out, client)
        )
        deadline = engine.space.now + _SHARED_TIMEOUT_MS if client.reach == LOCAL else 0
        engine.park(client, _LockWait(self.participant.locks, waiter, command), deadline)
        client.postponed = args
        self.participant.locks.wait(waiter)

    def run_for_script(self, client: Client, command: Command, args: list[bytes]) -> None:
        self.coordinator.scripts.call(client, command, args)

    def tick(self) -> None:
        if self._context.led is None:
            return
        self.participant.tick()
        self.one_shots.tick()
        self.coordinator.decisions.tick()
        self.coordinator.tick()
        self._ticks += 1
        if self._ticks % _TICKS_BETWEEN_TIDYING == 0:
            self.coordinator.scripts.tidy()

    def _exists_here(self, client: Client, key: bytes) -> bool:
        is_free = self._topology.router.owns(key) and not self._engine.space.is_locked(key)
        return is_free and self._context.may_write and client.db.contains(key)

    def _receive(self, peer: PrimaryLink, message: Message) -> None:
        participant, coordinator = self.participant, self.coordinator
        match message:
            case messages.Work():
                participant.work(peer, message)
            case messages.WorkResult():
                if (attempt := coordinator.attempts.get(message.id)) is not None:
                    attempt.take(peer, message)
            case messages.Commit() | messages.Abort() if message.id in self.one_shots.prepared:
                self.one_shots.resolve(message.id, isinstance(message, messages.Commit))
            case messages.Inquire():
                self.one_shots.answer(peer, message)
            case messages.StillPrepared():
                self.one_shots.still_prepared(message)
            case messages.Commit():
                participant.commit(peer, message.id)
            case messages.CommitAck():
                coordinator.decisions.acknowledged(message)
            case messages.Abort():
                participant.abort(message.id)
            case messages.Ask() if message.id in coordinator.attempts:
                peer.send(messages.Running(message.id))
            case messages.Ask():
                coordinator.decisions.answer(peer, message.id)
            case messages.Running():
                participant.still_running(message.id)
            case messages.Overdue():
                participant.overdue(message)
            case messages.Unwatch():
                participant.steps.unwatch(peer, message.watcher)
            case messages.Listen():
                self._wakeups.listen(peer, message)
            case messages.Wake():
                coordinator.blocked_requests.wake(message)

    def _lost(self, peer: PrimaryLink) -> None:
        self.participant.lost(peer)
        self._wakeups.lost(peer)
        for attempt in self.coordinator.attempts.values():
            attempt.lost(peer)
        self.coordinator.blocked_requests.wake_all(peer)

    def _follow(self, cluster: ClusterMap | None) -> None:
        shards = [shard for shard in cluster.shards if cluster.is_up(shard)] if cluster else []
        before, self._primaries = self._primaries, {(shard.primary, shard.term) for shard in shards}
        self._context.peers.close_all({node for node, _ in before - self._primaries})
        layout = [(shard.primary, shard.term, shard.slots) for shard in shards]
        if layout != self._layout and self._context.led is not None:
            self.participant.ask_about_orphans()
            self.coordinator.blocked_requests.wake_all()
            self.coordinator.retry_delayed()
        self._layout = layout


class _LockWait(Wait):
    def __init__(self, locks: Locks, waiter: LockWaiter, command: Command) -> None:
        super().__init__(False)
        self._locks = locks
        self._waiter = waiter
        self._command = command

    def time_out(self, client: Client) -> None:
        client.postponed, size = None, client.reply.size()
        error = self._waiter.refusal or _STILL_LOCKED
        client.engine.dispatcher.reject(client, self._command, error)
        if client.muted:
            client.reply.truncate(size)
            client.muted -= client.muted > 0

    def forget(self, client: Client) -> None:
        self._locks.cancel_wait(self._waiter)


class TransactionHooks(Service):
    """The engine's callbacks: ticks, snapshots, connection resets and INFO."""

    def __init__(self, engine: Engine, transactions: Transactions) -> None:
        super().__init__(engine)
        self.transactions = transactions

    def tick(self) -> None:
        self.transactions.tick()

    def client_reset(self, client: Client) -> None:
        if not client.proxied:
            client.reach = ONE_SLOT

    def before_snapshot(self) -> None:
        for branch in self.transactions.participant.branches.values():
            branch.undo()

    def report(self, sections: InfoSections) -> None:
        participant, coordinator = self.transactions.participant, self.transactions.coordinator
        stats = sections["stats"]
        stats["cross_shard_commits"] = coordinator.commits
        stats["cross_shard_retries"] = coordinator.retries
        stats["cross_shard_prepared"] = len(self.transactions.records.prepared)
        stats["locked_keys"] = len(self.engine.space.locked)
        stats["lock_waiters"] = participant.locks.waiting + coordinator.waiting

    def reset_stats(self) -> None:
        coordinator = self.transactions.coordinator
        coordinator.commits = coordinator.retries = 0
