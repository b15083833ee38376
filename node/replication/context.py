"""The state and constants that a node's replication code shares across roles."""

from dataclasses import dataclass
from math import inf
from typing import Final

from slotwise.cluster.control import Control
from slotwise.node.clustering.channel import Channel, Network
from slotwise.node.clustering.settings import NODE_TIMEOUT
from slotwise.node.clustering.topology import Topology
from slotwise.node.replication.barriers import RoleBarriers
from slotwise.node.replication.gate import ReplicatedGate
from slotwise.node.replication.messages import Message
from slotwise.node.storage.storage import Storage

LEASE_SECONDS: Final = 0.05
# A replica honours a lease a little longer, as its clock may run faster than the primary's.
PROMISE_SECONDS: Final = LEASE_SECONDS * 1.1
# Silence is counted in beats, so that a node's own stalls do not count against its peers.
BEATS_PER_TIMEOUT: Final = 4


@dataclass(frozen=True)
class Pace:
    """Transfer sizes and rates, in bytes. Simulations shrink them."""

    piece: int = 256 * 2**10
    # The most in flight to a replica, and the most that one may lag when it starts to join the
    # in-sync set.
    window: int = 4 * 2**20
    # What the slowest healthy disk syncs in a second.
    disk_rate: int = 32 * 2**20


class ShardContext:
    def __init__(
        self, storage: Storage, control: Control, topology: Topology, network: Network, pace: Pace
    ) -> None:
        self.storage = storage
        self.writer = storage.writer
        self.engine = engine = storage.writer.engine
        self.control = control
        self.topology = topology
        self.scheduler = scheduler = engine.scheduler
        self.pace = pace
        self.timeout = engine.config[NODE_TIMEOUT] / 1000
        self.channel = Channel[Message](network, scheduler, "replication", Message)
        self.gate = ReplicatedGate(storage, scheduler)
        self.barriers = RoleBarriers(engine, scheduler, self.timeout)
        # Whether this run has shown that the log lost nothing before it. See `comparison`.
        self.is_verified = False
        # An operator wants this node to lead the next term, whatever its log lacks.
        self.is_taking_over = False
        # This node must not lead before then, as a primary may be reading under its lease.
        self.promised_until = -inf
        # An earlier run may have given a lease just now.
        self.promise()

    def beats_to_sync(self, size: int) -> int:
        """A sync shows no progress until it ends, so a large one is given this much longer."""
        return int(size / self.pace.disk_rate / self.timeout * BEATS_PER_TIMEOUT)

    def promise(self) -> None:
        """Grant a read lease: this node will not lead until it has expired."""
        self.promised_until = self.scheduler.now() + PROMISE_SECONDS
