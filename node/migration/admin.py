"""Implements the CLUSTER subcommands that change slots and members."""

from collections import deque
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Final

from msgspec.structs import replace

from slotwise.cluster.changes import Forget
from slotwise.cluster.map import Address, ClusterMap, Shard
from slotwise.cluster.moves import is_vacant, must_agree_to_leave
from slotwise.cluster.orders import (
    AnyOrder,
    Assign,
    Cancel,
    Replicate,
    Resize,
    Unassign,
)
from slotwise.cluster.ranges import (
    ALL_SLOTS,
    assigned_slots,
    bits_of,
    lowest,
    moving_slots,
    ranges_of,
)
from slotwise.node.engine.client import Client
from slotwise.node.migration.admin_requests import AdminRequests
from slotwise.node.migration.unclustered import UnclusteredRole
from slotwise.node.replication.context import ShardContext
from slotwise.node.replication.replica import Replica
from slotwise.node.storage.incoming import IncomingSnapshot
from slotwise.node.txn.service import Transactions
from slotwise.node.wire.errors import CommandError

_NO_CLUSTER: Final = "ERR This node is not in a cluster yet"
_UNSETTLED: Final = "ERR Other shards have yet to finish transactions with this node"
_MAY_BE_NEEDED: Final = (
    "ERR That node is down, and may be alone in knowing how some transactions ended. Start it, "
    "or give its shard a replica and send that CLUSTER FAILOVER TAKEOVER"
)
_COPY_IS_NEEDED: Final = (
    "ERR This replica is not following a primary, and may have its shard's only good copy"
)
_MEETING_SECONDS: Final = 5.0
_DEPARTURES_KEPT: Final = 1024
_LEAVE_TIMEOUTS: Final = 2


class MigrationAdmin:
    """Its methods answer the client, at once or later, or raise CommandError."""

    def __init__(
        self, context: ShardContext, transactions: Transactions, start_afresh: Callable[[], None]
    ) -> None:
        self._context = context
        self._control = context.control
        self._transactions = transactions
        self._start_afresh = start_afresh
        self._topology = context.topology
        self._requests = AdminRequests(context.control, context.scheduler)
        self._members: list[str] = []
        # Tools send FORGET to every node, though the first one removes the member for all.
        self._departed: deque[str] = deque(maxlen=_DEPARTURES_KEPT)
        self._topology.listeners.append(self._follow)
        if self._control.is_unclustered:
            context.gate.role = UnclusteredRole(context)

    def submit_order(self, client: Client, order: AnyOrder) -> None:
        self._require_map()
        self._requests.answer_when(client, partial(self._carry_out, order))

    def add_slots(self, client: Client, slots: int) -> None:
        if busy := slots & self._assigned():
            raise CommandError(f"ERR Slot {lowest(busy)} is already busy")
        if self._control.is_unclustered:
            self._claim(client, self._assigned() | slots)
        else:
            self.submit_order(client, Assign(self._control.me.id, ranges_of(slots)))

    def delete_slots(self, client: Client, slots: int) -> None:
        if free := slots & ~self._assigned():
            raise CommandError(f"ERR Slot {lowest(free)} is already unassigned")
        if self._control.is_unclustered:
            self._claim(client, self._assigned() & ~slots)
        else:
            self.submit_order(client, Unassign(ranges_of(slots)))

    def flush_slots(self, client: Client) -> None:
        if self._has_keys():
            raise CommandError("ERR DB must be empty to perform CLUSTER FLUSHSLOTS.")
        self.delete_slots(client, self.own_slots())

    def own_slots(self) -> int:
        shard = self._topology.my_shard
        if shard is None:
            return bits_of(self._control.claims)
        return bits_of(shard.slots) if self._is_primary() else 0

    def move_slot(self, client: Client, slot: int, node: str) -> None:
        """Answers once the slot, with all its keys, belongs to that node's shard."""
        cluster, slots = self._require_map(), ((slot, slot),)
        if (shard := cluster.shard_of_node(node)) and shard.primary != node:
            raise CommandError("ERR Target node is not a master")
        order = Resize({node: slots}, cause="CLUSTER SETSLOT")
        is_ordered = False

        def has_arrived() -> bool:
            nonlocal is_ordered
            is_ordered = is_ordered or self._requests.carry_out(order)
            now = self._require_map()
            if is_ordered and not order.is_done(now):
                raise CommandError(f"ERR The move of slot {slot} was cancelled")
            return is_ordered and not moving_slots(now) >> slot & 1

        if cluster.shard_of_slot(slot) is None:
            self.submit_order(client, Assign(node, slots))
        else:
            self._requests.answer_when(client, has_arrived, inf)

    def keep_slot(self, client: Client, slot: int) -> None:
        self.submit_order(client, Cancel(((slot, slot),)))

    def meet(self, client: Client, address: Address) -> None:
        control = self._control
        if control.map is None and not control.is_unclustered:
            raise CommandError("ERR This node has seeds, and finds its cluster by them")

        def have_met() -> bool:
            node, cluster = control.meet(address), self._topology.map
            return node == control.me.id or (cluster is not None and node in cluster.members)

        failure = f"ERR No node that can share this one's cluster has its bus at {address}"
        self._requests.answer_when(client, have_met, _MEETING_SECONDS, failure)

    def replicate(self, client: Client, primary: str) -> None:
        cluster, me = self._require_member(primary), self._control.me.id
        shard = cluster.shard_of_node(primary)
        if primary == me:
            raise CommandError("ERR Can't replicate myself")
        if shard is None or shard.primary != primary:
            raise CommandError("ERR I can only replicate a master, not a replica.")
        if self._is_primary() and self._has_keys():
            raise CommandError(
                "ERR To set a master the node must be empty and without assigned slots."
            )
        if me not in shard.nodes:
            self._require_no_need_of_its_copy()
        self.submit_order(client, Replicate(me, shard.id))

    def forget(self, client: Client, node: str) -> None:
        if node == self._control.me.id:
            raise CommandError("ERR I tried hard but I can't forget myself...")
        if node not in self._departed:
            cluster = self._require_member(node)
            shard = cluster.shard_of_node(node)
            if shard and not cluster.is_up(shard) and must_agree_to_leave(cluster, node):
                raise CommandError(_MAY_BE_NEEDED)
        self._requests.answer_when(client, partial(self._is_forgotten, node))

    def reset(self, client: Client) -> None:
        """Leaves the cluster cleanly if it can, and becomes a new node."""
        control, scheduler = self._control, self._context.scheduler
        self._require_dispensable_copy()
        deadline = scheduler.now() + _LEAVE_TIMEOUTS * self._context.timeout
        old_id = control.me.id

        def is_reset() -> bool:
            if self._context.storage.is_loading:
                return False
            if control.me.id != old_id:
                return control.is_saved
            self._require_dispensable_copy()
            if self._may_have_open_transactions():
                if scheduler.now() > deadline:
                    raise CommandError(_UNSETTLED)
            elif scheduler.now() > deadline or not self._ask_to_leave():
                self._become_unclustered()
            return False

        self._requests.answer_when(client, is_reset)

    def require_node(self, node: str, unknown: str) -> None:
        cluster = self._topology.map
        if node not in (cluster.members if cluster else [self._control.me.id]):
            raise CommandError(f"ERR {unknown} {node}")

    def _follow(self, cluster: ClusterMap | None) -> None:
        members = cluster.members if cluster else {}
        self._departed += [node for node in self._members if node not in members]
        self._members = list(members)
        self._requests.review_soon()

    def _carry_out(self, order: AnyOrder) -> bool:
        if isinstance(order, Replicate):
            cluster, me = self._topology.map, self._control.me.id
            is_asked = cluster is not None and order.node == me and must_agree_to_leave(cluster, me)
            is_free = self._context.engine.space.is_primary and self._transactions.is_settled
            if is_asked and not is_free:
                return False
            order = replace(order, may_dissolve=is_asked)
        return self._requests.carry_out(order)

    def _require_map(self) -> ClusterMap:
        if self._topology.map is None:
            raise CommandError(_NO_CLUSTER)
        return self._topology.map

    def _require_member(self, node: str) -> ClusterMap:
        self.require_node(node, "Unknown node")
        return self._require_map()

    def _assigned(self) -> int:
        cluster = self._topology.map
        return assigned_slots(cluster) if cluster else bits_of(self._control.claims)

    def _last_shard(self) -> Shard | None:
        """By the latest map that this node has, which may be the one that an earlier run saved."""
        cluster = self._control.map or self._topology.last_known
        return cluster.shard_of_node(self._control.me.id) if cluster else None

    def _is_primary(self) -> bool:
        shard = self._last_shard()
        return shard is not None and shard.primary == self._control.me.id

    def _may_have_open_transactions(self) -> bool:
        """A primary's prepare records become branches only once it leads, so check both."""
        has_prepared = bool(self._transactions.records.prepared)
        return self._is_primary() and (has_prepared or not self._transactions.is_settled)

    def _require_dispensable_copy(self) -> None:
        has_no_cluster = self._control.map is None and self._topology.last_known is None
        if (self._is_primary() or has_no_cluster) and self._has_keys():
            raise CommandError(
                "ERR CLUSTER RESET can't be called with master nodes containing keys"
            )
        self._require_no_need_of_its_copy()

    def _require_no_need_of_its_copy(self) -> None:
        """An in-sync replica may have the only good copy, unless its primary is serving."""
        shard, role = self._last_shard(), self._context.gate.role
        control = self._control
        # A saved map may be older than the one that put this node in sync.
        is_in_sync = shard is not None and (
            control.me.id in shard.in_sync or not control.is_current
        )
        is_followed = isinstance(role, Replica) and role.is_streaming
        if is_in_sync and not (self._is_primary() or is_followed) and self._has_keys():
            raise CommandError(_COPY_IS_NEEDED)

    def _has_keys(self) -> bool:
        return any(db.table.count for db in self._context.engine.space.databases)

    def _claim(self, client: Client, slots: int) -> None:
        def is_kept() -> bool:
            if self._control.is_unclustered:
                self._control.claim(ranges_of(slots))
            return self._control.is_saved and (slots != ALL_SLOTS or bool(self._topology.map))

        self._requests.answer_when(client, is_kept)

    def _is_forgotten(self, node: str) -> bool:
        cluster = self._require_map()
        if _leads_slots(cluster, node):
            raise CommandError("ERR Can't forget a master that has slots")
        if not Forget(node).is_settled(cluster):
            self._requests.propose(Forget(node))
        return Forget(node).is_settled(cluster)

    def _ask_to_leave(self) -> bool:
        cluster, me = self._topology.map, self._control.me.id
        if cluster is None or len(cluster.members) == 1 or _leads_slots(cluster, me):
            return False
        self._is_forgotten(me)
        return self._control.leader is not None or cluster.members[me].leaving

    def _become_unclustered(self) -> None:
        context = self._context
        if isinstance(context.gate.role, UnclusteredRole):
            context.gate.role.end()
        self._start_afresh()
        self._requests.start_afresh()
        self._transactions.rename(self._control.me.id)
        nothing = IncomingSnapshot(context.storage.directory, 0, 0, lambda: None)
        context.storage.install(nothing, lambda failure: None, common=context.writer.end)
        context.barriers.settle()
        context.barriers.requests.lift()
        context.gate.role = UnclusteredRole(context)


def _leads_slots(cluster: ClusterMap, node: str) -> bool:
    shard = cluster.shard_of_node(node)
    return shard is not None and shard.primary == node and not is_vacant(cluster, shard)
