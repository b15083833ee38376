"""A node's services. `server.build.build_node` makes them."""

from dataclasses import dataclass

from slotwise.cluster.control import Control
from slotwise.node.access.denials import Denials
from slotwise.node.access.keyring import Keyring
from slotwise.node.access.secret_proofs import Proofs
from slotwise.node.access.updates import Updates
from slotwise.node.access.users import Access
from slotwise.node.changes.exports import Exports
from slotwise.node.changes.feed import ChangeFeed
from slotwise.node.changes.sync import Syncs
from slotwise.node.clients.stream_wakeups import StreamWakeups
from slotwise.node.clustering.environment import NodeEnvironment
from slotwise.node.clustering.slot_stats import SlotStats
from slotwise.node.clustering.successors import SuccessorWaits
from slotwise.node.clustering.topology import Topology
from slotwise.node.engine.block_limits import BlockLimits
from slotwise.node.engine.memory_limit import MemoryLimit
from slotwise.node.migration.admin import MigrationAdmin
from slotwise.node.migration.auto_balance import Balancer
from slotwise.node.migration.migrate_client import MigrateClient
from slotwise.node.migration.migrator import Migrator
from slotwise.node.migration.round_log import RoundLog
from slotwise.node.monitoring.hot_keys import HotKeys
from slotwise.node.monitoring.key_sizes import KeySizes
from slotwise.node.monitoring.latency import Latency
from slotwise.node.monitoring.monitor import Monitors
from slotwise.node.monitoring.profiler import Profiler
from slotwise.node.monitoring.slowlog import SlowLog
from slotwise.node.proxied.service import ProxyStreams
from slotwise.node.reconfiguration.service import ConfigService
from slotwise.node.replication.admin import ReplicationAdmin
from slotwise.node.replication.replication import Replication
from slotwise.node.scripting.cache import ScriptCache
from slotwise.node.scripting.libraries import Libraries
from slotwise.node.scripting.scripting import Scripting
from slotwise.node.services.common import CommonServices
from slotwise.node.storage.saver import Saver
from slotwise.node.storage.storage import Storage
from slotwise.node.storage.waits import SyncWaits
from slotwise.node.txn.records import TxnRecords
from slotwise.node.txn.service import Transactions


@dataclass
class ClusterServices:
    control: Control
    environment: NodeEnvironment
    successors: SuccessorWaits
    replication: Replication
    replication_admin: ReplicationAdmin
    transactions: Transactions
    proxy_streams: ProxyStreams
    migrator: Migrator
    migration_admin: MigrationAdmin
    balancer: Balancer
    config_service: ConfigService


@dataclass
class NodeServices(CommonServices):
    access: Access
    denials: Denials
    keyring: Keyring
    proofs: Proofs
    updates: Updates
    latency: Latency
    slowlog: SlowLog
    monitors: Monitors
    hot_keys: HotKeys
    slot_stats: SlotStats
    key_sizes: KeySizes
    profiler: Profiler
    memory: MemoryLimit
    block_limits: BlockLimits
    stream_wakeups: StreamWakeups
    scripting: Scripting
    scripts: ScriptCache
    libraries: Libraries
    saver: Saver
    sync_waits: SyncWaits
    topology: Topology
    txn_records: TxnRecords
    exports: Exports
    changes: ChangeFeed
    syncs: Syncs
    round_log: RoundLog
    migrate_client: MigrateClient
    # None in a node that has no data directory.
    storage: Storage | None
    # None in a standalone node.
    cluster: ClusterServices | None
