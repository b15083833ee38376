"""Starts and ends this node's rounds of slot migration, following the moves in the map."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Final

from slotwise.cluster.map import ClusterMap, Shard, SlotRanges
from slotwise.cluster.moves import (
    Discharge,
    Dissolve,
    Round,
    current_move,
    is_ready_to_dissolve,
    must_agree_to_leave,
)
from slotwise.cluster.ranges import assigned_slots, bits_of, ranges_of
from slotwise.node.clustering.channel import Channel, Network, PeerLink
from slotwise.node.migration.endpoint import RoundEndpoint
from slotwise.node.migration.fence import Fence
from slotwise.node.migration.messages import Begin, Message
from slotwise.node.migration.round_log import RoundLog
from slotwise.node.migration.shard_metadata import ShardMetadata
from slotwise.node.migration.source import Source, first_slots
from slotwise.node.migration.target import Target
from slotwise.node.replication.replication import Replication
from slotwise.node.replication.role import RoleListener
from slotwise.node.txn.service import Transactions

_FIRST_RETRY_SECONDS: Final = 0.05
_LONGEST_RETRY_TIMEOUTS: Final = 4
_POLL_SECONDS: Final = 0.02


class Migrator(RoleListener):
    def __init__(
        self,
        replication: Replication,
        transactions: Transactions,
        network: Network,
        records: RoundLog,
        new_metadata: Callable[[bool], ShardMetadata],
        is_log_awaited: Callable[[], bool],
    ) -> None:
        """`new_metadata` is told whether the target is a new shard. The shard does not leave the
        map while `is_log_awaited`."""
        self._is_log_awaited = is_log_awaited
        self._new_metadata = new_metadata
        self._replication = replication
        self._transactions = transactions
        self._context = context = replication.context
        self._scheduler = context.scheduler
        self._topology = context.topology
        self._records = records
        self._channel = Channel[Message](network, context.scheduler, "moves", Message)
        self._endpoint: RoundEndpoint | None = None
        # From a source that may know of its round before this node does.
        self._pending_link: tuple[PeerLink[Message], Begin] | None = None
        self._retry_at = -inf
        self._retry_seconds = _FIRST_RETRY_SECONDS
        self._was_flushed = False
        self._replica_fence = Fence(context.engine)
        self._is_proposing = False
        self._records.changed = self._guard_replica_reads
        # A snapshot would have to copy all of the staged data in one step.
        context.storage.postpone_compaction_while(lambda: self._records.is_receiving)
        self._channel.serve(self._accept)
        self._topology.listeners.append(lambda _: self._reconcile())
        replication.listeners.append(self)

    def started_leading(self, shard: Shard) -> None:
        if self._endpoint is not None:
            self._endpoint.renew_pause()
        self._reconcile()

    def stopped_leading(self) -> None:
        if self._endpoint is not None:
            self._endpoint.abandon("this primary has stopped serving")

    def _reconcile(self) -> None:
        cluster, shard = self._topology.map, self._topology.my_shard
        if self._endpoint is not None and not (cluster and self._endpoint.round.is_open(cluster)):
            self._close_endpoint(self._endpoint)
        if cluster and shard and self._replication.is_leading:
            self._lead(cluster, shard)
            if cluster.moves or _final_change(cluster, shard):
                # Poll, as no event reports a failing disk, a handover or the last transaction's
                # end.
                self._scheduler.after(_POLL_SECONDS, self._reconcile)
        self._guard_replica_reads()

    def _lead(self, cluster: ClusterMap, shard: Shard) -> None:
        round = self._records.round
        if round is not None and not round.is_open(cluster):
            self._records.end(self._moved(round, cluster, shard), cluster.epoch)
        if self._context.writer.error is not None or self._replication.is_handing_over:
            if self._endpoint is not None:
                self._endpoint.abandon("this primary cannot log it now")
        elif isinstance(self._endpoint, Target) and self._context.writer.is_short:
            self._endpoint.abandon("this primary's disk is full")
        elif self._endpoint is None:
            if not self._context.writer.is_short:
                self._start_receiving(cluster, shard)
            self._start_sending(cluster, shard)
            self._propose_final_change(cluster, shard)

    def _moved(self, round: Round, cluster: ClusterMap, shard: Shard) -> SlotRanges:
        """The slots of a closed round whose owner has changed."""
        slots, mine = bits_of(round.slots), bits_of(shard.slots)
        if self._records.is_receiving:
            return ranges_of(slots & mine) if shard.id == round.target else ()
        elsewhere = assigned_slots(cluster) & ~mine
        return ranges_of(slots & elsewhere) if shard.id == round.source else ()

    def _close_endpoint(self, endpoint: RoundEndpoint) -> None:
        shard = self._topology.my_shard
        if (
            isinstance(endpoint, Source)
            and shard
            and bits_of(endpoint.round.slots) & bits_of(shard.slots)
        ):
            self._retry_at = self._scheduler.now() + self._retry_seconds
            longest = _LONGEST_RETRY_TIMEOUTS * self._context.timeout
            self._retry_seconds = min(2 * self._retry_seconds, longest)
        else:
            self._retry_seconds = _FIRST_RETRY_SECONDS
        self._was_flushed = isinstance(endpoint, Target) and endpoint.was_flushed
        self._endpoint = None
        self._context.writer.listeners.remove(endpoint.review_soon)
        endpoint.close()

    def _start_sending(self, cluster: ClusterMap, shard: Shard) -> None:
        context, move = self._context, current_move(cluster, shard.id)
        if move is None or move.source != shard.id or self._scheduler.now() < self._retry_at:
            return
        if _is_ready(cluster, cluster.shard(move.target)):
            slots = first_slots(context.engine.space, move.slots, 2 * context.pace.window)
            round = Round.of(cluster, move, slots)
            self._endpoint = Source(
                context,
                self._transactions,
                self._records,
                round,
                cluster,
                self._channel,
                self._new_metadata,
            )
            context.writer.listeners.append(self._endpoint.review_soon)

    def _start_receiving(self, cluster: ClusterMap, shard: Shard) -> None:
        if self._pending_link is None or self._pending_link[1].epoch > cluster.epoch:
            return
        (link, begin), self._pending_link = self._pending_link, None
        if begin.round.target == shard.id and begin.round.is_open(cluster):
            # A flush abandons at most every other round, so that the move can still finish.
            abandons_on_flush = not self._was_flushed
            self._endpoint = Target(
                self._context,
                self._transactions,
                self._records,
                begin.round,
                link,
                abandons_on_flush,
            )
            self._context.writer.listeners.append(self._endpoint.review_soon)
        else:
            link.close()

    def _accept(self, link: PeerLink[Message]) -> None:
        link.on_message = partial(self._on_begin, link)

    def _on_begin(self, link: PeerLink[Message], begin: Message) -> None:
        if not isinstance(begin, Begin) or (
            self._pending_link and self._pending_link[1].epoch > begin.epoch
        ):
            link.close()
            return
        if self._pending_link is not None:
            self._pending_link[0].close()
        self._pending_link = link, begin
        link.on_closed = self._forget_pending_link
        self._reconcile()

    def _forget_pending_link(self) -> None:
        self._pending_link = None

    def _propose_final_change(self, cluster: ClusterMap, shard: Shard) -> None:
        is_idle = self._transactions.is_settled and not self._context.gate.held
        is_idle = is_idle and not self._is_log_awaited()
        if is_idle and not self._is_proposing and (change := _final_change(cluster, shard)):
            self._is_proposing = True
            self._context.control.propose(change, self._proposal_settled)

    def _proposal_settled(self, cluster: ClusterMap) -> None:
        self._is_proposing = False

    def _guard_replica_reads(self) -> None:
        """A replica gets the map and the log separately. It holds back reads of the slots on which
        the two disagree, or their keys would seem to be missing."""
        cluster, shard, records = self._topology.map, self._topology.my_shard, self._records
        (departed, epoch), slots = records.departed, 0
        if cluster and shard and shard.primary != self._topology.my_id:
            if records.round is not None and records.is_receiving:
                slots = bits_of(records.round.slots)
            if cluster.epoch < epoch:
                slots |= bits_of(departed)
            slots &= bits_of(shard.slots)
        self._replica_fence.set_slots(ranges_of(slots))


def _final_change(cluster: ClusterMap, shard: Shard) -> Dissolve | Discharge | None:
    """The change that a shard without slots proposes once its last transaction is over."""
    if is_ready_to_dissolve(cluster, shard):
        return Dissolve(shard.id)
    may_be_needed = must_agree_to_leave(cluster, shard.primary)
    return Discharge(shard.id, cluster.revision) if may_be_needed else None


def _is_ready(cluster: ClusterMap, target: Shard | None) -> bool:
    """A new shard is given no keys while its replicas are still joining it."""
    if target is None or not cluster.is_up(target):
        return False
    awaited = () if target.slots else target.replicas
    return all(node in target.in_sync or cluster.members[node].failed for node in awaited)
