"""Builds a node's services and wires them together.

It does no I/O of its own: the server passes real clocks, disks and sockets, and the simulator
simulated ones.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random

import slotwise.node.handlers.catalogue  # noqa: F401 (fills the tables of commands and settings)
from slotwise.cluster.map import Member
from slotwise.cluster.state import SavedState
from slotwise.node.access.denials import Denials
from slotwise.node.access.keyring import Keyring
from slotwise.node.access.secret_proofs import Proofs
from slotwise.node.access.updates import LocalUpdates
from slotwise.node.access.users import Access
from slotwise.node.changes.exports import Exports
from slotwise.node.changes.feed import ChangeFeed
from slotwise.node.changes.sync import Syncs
from slotwise.node.clients.limits import ClientLimits
from slotwise.node.clients.pause import Pause
from slotwise.node.clients.stream_wakeups import StreamWakeups
from slotwise.node.clustering.channel import Network
from slotwise.node.clustering.environment import NodeEnvironment
from slotwise.node.clustering.marks import Marks
from slotwise.node.clustering.pubsub_relay import BusRelay
from slotwise.node.clustering.slot_stats import SlotStats
from slotwise.node.clustering.state_file import StateFile
from slotwise.node.clustering.successors import SuccessorWaits
from slotwise.node.clustering.topology import Topology
from slotwise.node.config.edits import Edits
from slotwise.node.config.general import CLUSTER_ENABLED
from slotwise.node.config.overlay import EDITS_FILE, Overlay
from slotwise.node.config.settings import Config
from slotwise.node.engine.block_limits import BlockLimits
from slotwise.node.engine.blocking import Blocking
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Clock, Host, Service
from slotwise.node.engine.member_expiry import MemberExpiry
from slotwise.node.engine.memory_limit import MemoryLimit
from slotwise.node.migration.admin import MigrationAdmin
from slotwise.node.migration.auto_balance import Balancer
from slotwise.node.migration.migrate_client import MigrateClient
from slotwise.node.migration.migrator import Migrator
from slotwise.node.migration.round_log import RoundLog
from slotwise.node.migration.shard_metadata import ShardMetadata
from slotwise.node.monitoring.hot_keys import HotKeys
from slotwise.node.monitoring.info import ServerInfo
from slotwise.node.monitoring.key_sizes import KeySizes
from slotwise.node.monitoring.latency import Latency
from slotwise.node.monitoring.load_meter import LoadMeter
from slotwise.node.monitoring.monitor import Monitors
from slotwise.node.monitoring.profiler import Profiler
from slotwise.node.monitoring.slowlog import SlowLog
from slotwise.node.proxied.service import ProxyStreams
from slotwise.node.proxied.subscriber import StreamSubscribers
from slotwise.node.pubsub.broker import Broker
from slotwise.node.pubsub.history import History
from slotwise.node.pubsub.notifications import Notifications
from slotwise.node.pubsub.tracking import Tracking
from slotwise.node.reconfiguration.service import ConfigService
from slotwise.node.replication.admin import ReplicationAdmin
from slotwise.node.replication.context import Pace, ShardContext
from slotwise.node.replication.replication import Replication
from slotwise.node.replication.standalone import refuse_writes_that_need_replicas
from slotwise.node.scripting.cache import ScriptCache
from slotwise.node.scripting.libraries import Libraries
from slotwise.node.scripting.scripting import Scripting
from slotwise.node.services.node import ClusterServices, NodeServices
from slotwise.node.storage.saver import Saver
from slotwise.node.storage.storage import Files, Storage
from slotwise.node.storage.waits import SyncWaits
from slotwise.node.txn.records import TxnRecords
from slotwise.node.txn.service import TransactionHooks, Transactions
from slotwise.node.txn.trials import TrialSupervisor
from slotwise.node.txn.wakeups import WakeupSender


@dataclass
class Membership:
    """What a node needs to be part of a cluster."""

    me: Member
    state: SavedState
    state_file: StateFile
    open_network: Callable[[Keyring], Network]
    random: Random
    pace: Pace


def build_node(
    config: Config,
    clock: Clock,
    host: Host,
    files: Files | None = None,
    membership: Membership | None = None,
    seed: int | None = None,
) -> NodeServices:
    """Without `files` it keeps nothing. Raises ConfigError or StartError."""
    engine = Engine(config, clock, host, seed)
    disk = files.disk if files else None
    # First, as it notes the settings before anything derives one from another.
    overlay = Overlay(config, Edits(disk if membership else None, EDITS_FILE), engine.space.now)

    limits, pause = ClientLimits(engine), Pause(engine)
    broker, tracking = Broker(engine), Tracking(engine)
    history = History(engine, membership.me.boot if membership else 0)
    latency, monitors = Latency(engine), Monitors(engine, limits)
    slowlog, memory = SlowLog(engine, latency), MemoryLimit(engine)
    denials, proofs = Denials(engine), Proofs(engine)
    access = Access(engine, denials, limits, broker, disk)
    keyring = Keyring(config, access)
    scripting = Scripting(engine)
    scripts, libraries = ScriptCache(engine, scripting), Libraries(engine, scripting)
    topology = Topology(engine, broker)
    meter, key_sizes = LoadMeter(engine), KeySizes(engine)
    profiler = Profiler(engine, meter, key_sizes)
    hot_keys, slot_stats = HotKeys(engine, meter), SlotStats(topology, meter)
    marks = Marks(engine, topology)
    # A log may hold these records even on a node that has since left its cluster.
    txn_records, round_log = TxnRecords(engine), RoundLog(engine, tracking)
    migrate_client = MigrateClient(engine)
    saver = Saver(engine)
    storage = Storage(engine, files, saver) if files else None
    sync_waits = SyncWaits(engine, storage)
    changes = ChangeFeed(engine, storage, topology, round_log, access)

    engine.dispatcher.supervisor = TrialSupervisor(engine, scripting, broker)
    cluster: ClusterServices | None = None
    if membership is not None and storage is not None:
        network, random = membership.open_network(keyring), membership.random
        environment = NodeEnvironment(
            topology,
            engine.scheduler,
            network,
            membership.me,
            membership.state,
            membership.state_file,
            random,
        )
        context = ShardContext(storage, environment.control, topology, network, membership.pace)
        config_service = ConfigService(context, network, access, keyring, overlay, random)
        replication = Replication(context, sync_waits)
        transactions = Transactions(context, network, txn_records, scripting, libraries, broker)
        subscribers = StreamSubscribers(broker, history, monitors)
        runner = scripting.runner
        relay = BusRelay(topology, network, broker, history)
        proxy_streams = ProxyStreams(
            context, transactions, access, marks, relay, runner, subscribers
        )
        replication.listeners.append(changes.role)
        replication.listeners += [transactions, proxy_streams, config_service]
        new_metadata = partial(ShardMetadata, libraries, scripts, access)
        migrator = Migrator(
            replication, transactions, network, round_log, new_metadata, changes.is_awaited
        )
        successors = SuccessorWaits(engine.scheduler, lambda: topology.map, context.control)
        cluster = ClusterServices(
            control=environment.control,
            environment=environment,
            successors=successors,
            replication=replication,
            replication_admin=ReplicationAdmin(replication),
            transactions=transactions,
            proxy_streams=proxy_streams,
            migrator=migrator,
            migration_admin=MigrationAdmin(context, transactions, environment.start_afresh),
            balancer=Balancer(replication, network, profiler),
            config_service=config_service,
        )
        _start_joining(cluster, storage, is_new=membership.state.committed is None)
    elif not config[CLUSTER_ENABLED]:
        refuse_writes_that_need_replicas(engine)
    exports = Exports(engine, cluster.transactions.holds if cluster else None)
    syncs = Syncs(engine, exports, storage.writer if storage and not topology.is_enabled else None)

    node = NodeServices(
        engine=engine,
        overlay=overlay,
        limits=limits,
        pause=pause,
        broker=broker,
        tracking=tracking,
        access=access,
        denials=denials,
        keyring=keyring,
        proofs=proofs,
        updates=cluster.config_service if cluster else LocalUpdates(access, overlay),
        latency=latency,
        slowlog=slowlog,
        monitors=monitors,
        hot_keys=hot_keys,
        slot_stats=slot_stats,
        key_sizes=key_sizes,
        profiler=profiler,
        memory=memory,
        block_limits=BlockLimits(engine),
        stream_wakeups=StreamWakeups(engine, (Blocking, WakeupSender)),
        scripting=scripting,
        scripts=scripts,
        libraries=libraries,
        saver=saver,
        sync_waits=sync_waits,
        topology=topology,
        txn_records=txn_records,
        exports=exports,
        changes=changes,
        syncs=syncs,
        round_log=round_log,
        migrate_client=migrate_client,
        storage=storage,
        cluster=cluster,
    )
    # In this order they tick, add to INFO, and put their state in snapshots.
    services: list[Service] = [
        ServerInfo(engine),
        MemberExpiry(engine),
        Notifications(engine, broker),
    ]
    services += [limits, pause, broker, tracking, latency, monitors, slowlog, memory]
    services += [denials, proofs, access, scripting, scripts, libraries, topology, marks]
    services += [txn_records, round_log, migrate_client, saver]
    services += [hot_keys, slot_stats]
    services += [storage] if storage else []
    services += [sync_waits, exports, changes, syncs]
    if cluster is not None:
        services += [cluster.replication_admin, TransactionHooks(engine, cluster.transactions)]
        services += [cluster.proxy_streams, history]
    engine.attach(services, node)
    return node


def _start_joining(cluster: ClusterServices, storage: Storage, is_new: bool) -> None:
    """A new node joins only once it has a log, so a member without one has lost it."""
    if not is_new:
        cluster.replication.barriers.hold_until_settled()
        cluster.environment.start()
        return

    def start() -> None:
        if storage.writer.end and not cluster.control.is_unclustered:
            cluster.control.declare_data()
        cluster.environment.start()

    storage.when_started(start)
