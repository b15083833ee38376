"""Gives the node the role that the map names, and delays or refuses requests to match that role."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Final

from slotwise.cluster.changes import without
from slotwise.cluster.map import ClusterMap, Shard
from slotwise.node.clustering.channel import PeerLink
from slotwise.node.replication.context import BEATS_PER_TIMEOUT, ShardContext
from slotwise.node.replication.gate import Role
from slotwise.node.replication.handover import Handover
from slotwise.node.replication.messages import Message, ReplicaHello
from slotwise.node.replication.primary import TAKEOVER_HINT, Primary
from slotwise.node.replication.replica import Replica
from slotwise.node.replication.role import RoleListener
from slotwise.node.replication.settings import MIN_REPLICAS, TOO_FEW_REPLICAS
from slotwise.node.storage.waits import SyncWaits
from slotwise.node.wire.errors import Code, CommandError, Refusal

_CUT_OFF: Final = Refusal(
    Code.CLUSTERDOWN, "This primary can reach neither its replicas nor the other nodes"
)
_NOT_CURRENT: Final = Refusal(
    Code.CLUSTERDOWN, "This node has yet to hear from a majority of the voters"
)
_NO_TERM: Final = "MISCONF This primary cannot begin its term, as its log cannot be written"
# No client may take this for an error after which it is safe to send the request again.
_UNCONFIRMED: Final = (
    "ERR The replicas did not confirm. This request may or may not have taken effect."
)
_NO_PRIMARY: Final = "MASTERDOWN No primary has confirmed what this node holds"
# No proxy or client may send it to this node again of its own accord.
_DEPOSED: Final = "ERR The primary changed while this request waited. It did not run."
_STUCK_BEATS: Final = 3 * BEATS_PER_TIMEOUT
# After a handover, a node that is shutting down stays this long to redirect its clients.
_LINGER_SECONDS: Final = 0.2


class Replication:
    def __init__(self, context: ShardContext, sync_waits: SyncWaits) -> None:
        self._sync_waits = sync_waits
        self.context = context
        self.barriers = context.barriers
        self.listeners: list[RoleListener] = []
        # Between `started_leading` and `stopped_leading`.
        self.is_leading = False
        self._engine = engine = context.engine
        self._topology = context.topology
        self._shard_term: tuple[str, int] | None = None
        # The id under which a map has shown this run.
        self._announced = ""
        self._handover: Handover | None = None
        self._leave: Callable[[], None] | None = None
        # Links from replicas that may have learned of a term before this node.
        self._pending_links: dict[str, tuple[PeerLink[Message], ReplicaHello]] = {}
        self._stuck_ticket = self._stuck_beats = 0
        engine.space.set_primary(False)
        context.writer.follow()
        context.channel.serve(self._accept)
        self._topology.listeners.append(self._follow)
        engine.config.watch(MIN_REPLICAS, lambda _: self._guard_writes())
        if self._topology.last_known is not None:
            self.barriers.requests.refuse(_NOT_CURRENT)
        self._beat()

    @property
    def role(self) -> Role:
        return self.context.gate.role

    @property
    def is_handing_over(self) -> bool:
        """Clients' requests wait meanwhile. Features should take on no new work either."""
        return self._handover is not None

    def leave(self, done: Callable[[], None]) -> None:
        """Hand the shard over if this node leads one and that is possible, then call `done`."""
        self.context.scheduler.soon(partial(self._hand_over_and_leave, done))

    def _follow(self, cluster: ClusterMap | None) -> None:
        shard, me = self._topology.my_shard, self._topology.my_id
        shard_term = (shard.id, shard.term) if shard else None
        if cluster and me != self._announced:
            self._announced = me
            self._enter()
        if shard_term != self._shard_term:
            self._shard_term = shard_term
            self._end_role()
            if cluster and shard:
                self.context.gate.role = self._new_role(cluster, shard)
        self.context.gate.set_spare(cluster is not None and shard is None)
        self._topology.router.has_copy = shard is not None and me in shard.in_sync
        self._guard_writes()
        if cluster and shard:
            self.role.follow(cluster, shard)
        elif cluster:
            self.barriers.settle()
        self._attach_pending_links()

    def _enter(self) -> None:
        """The map has just come to know this run. `last_known` is the map before that."""
        before = self._topology.last_known
        earlier = before.members.get(self._topology.my_id) if before else None
        # In a node's first run, nobody counts on what an earlier one wrote.
        self.context.is_verified = earlier is None or earlier.boot == 0
        self.barriers.requests.lift()

    def _new_role(self, cluster: ClusterMap, shard: Shard) -> Role:
        is_taking_over, self.context.is_taking_over = self.context.is_taking_over, False
        if shard.primary == self._topology.my_id:
            self.context.is_verified |= is_taking_over
            return Primary(self.context, cluster, shard, self._update_barriers, self._hand_over_to)
        return Replica(self.context, cluster, shard)

    def _end_role(self) -> None:
        context, role = self.context, self.role
        self.barriers.requests.refuse_waiting_changes(CommandError(_DEPOSED))
        self._set_leading(None)
        role.end()
        context.gate.role = Role()
        if self._handover is None:
            self.barriers.settle()
        else:
            # Clients are sent to the new primary only once it knows that it is one.
            self.barriers.hold_until_settled()
            self._end_handover()
        if isinstance(role, Primary):
            self._step_down()
        self._update_barriers()

    def _step_down(self) -> None:
        engine = self._engine
        # Memory must not hold what the log does not.
        engine.outbox.flush()
        engine.outbox.abandon()
        # A replica's replies need no lease.
        self.context.gate.advance(0, inf)
        self.context.writer.follow()
        for client in list(self._sync_waits.waits):
            engine.time_out(client)

    def _update_barriers(self) -> None:
        role, requests = self.role, self.barriers.requests
        primary = role if isinstance(role, Primary) else None
        is_leading = primary is not None and primary.is_leading
        self._engine.space.set_primary(is_leading and self._handover is None)
        if primary is not None and primary.is_cut_off:
            requests.refuse(_CUT_OFF)
            self._refuse_unconfirmed()
        elif primary is not None and primary.stuck_on:
            requests.refuse(
                Refusal(
                    Code.CLUSTERDOWN, f"This primary waits for {primary.stuck_on}. {TAKEOVER_HINT}"
                )
            )
        elif primary is not None and not is_leading and self.context.writer.error is not None:
            requests.refuse(CommandError(_NO_TERM))
        elif primary is not None and (self._handover or not is_leading):
            requests.delay()
        else:
            requests.lift()
        self._set_leading(primary.shard if primary and is_leading else None)

    def _set_leading(self, shard: Shard | None) -> None:
        if self.is_leading == (shard is not None):
            return
        self.is_leading = shard is not None
        for listener in self.listeners:
            if shard is None:
                listener.stopped_leading()
            else:
                listener.started_leading(shard)

    def _guard_writes(self) -> None:
        shard, context = self._topology.my_shard, self.context
        is_primary = shard is not None and isinstance(self.role, Primary)
        if not shard or not is_primary or len(shard.in_sync) > self._engine.config[MIN_REPLICAS]:
            self.barriers.writes.lift()
        elif not self.barriers.writes.is_closed:
            self.barriers.writes.refuse(CommandError(TOO_FEW_REPLICAS))
            # Writes in flight were meant for more copies than they will now reach.
            engine, is_behind = self._engine, context.gate.commit < context.writer.end
            if (
                is_behind or engine.space.effect_buffer.effects
            ) and engine.dispatcher.current is None:
                self._refuse_unconfirmed()

    def _refuse_unconfirmed(self) -> None:
        self._engine.outbox.flush()
        self.context.gate.refuse_held(_UNCONFIRMED)

    def _beat(self) -> None:
        context, held = self.context, self.context.gate.held
        context.scheduler.after(context.timeout / BEATS_PER_TIMEOUT, self._beat)
        self.role.beat()
        ticket = held[0].ticket if held and not isinstance(self.role, Primary) else 0
        self._stuck_beats = self._stuck_beats + 1 if 0 < ticket == self._stuck_ticket else 0
        self._stuck_ticket = ticket
        if self._stuck_beats > _STUCK_BEATS:
            context.gate.refuse_held(_NO_PRIMARY)

    def _accept(self, link: PeerLink[Message]) -> None:
        link.on_message = partial(self._on_hello, link)

    def _on_hello(self, link: PeerLink[Message], hello: Message) -> None:
        if older := self._pending_links.pop(link.node, None):
            older[0].close()
        if isinstance(hello, ReplicaHello):
            self._pending_links[link.node] = link, hello
            link.on_closed = partial(self._forget_pending_link, link.node)
            self._attach_pending_links()
        else:
            link.close()

    def _forget_pending_link(self, node: str) -> None:
        del self._pending_links[node]

    def _attach_pending_links(self) -> None:
        for node, (link, hello) in list(self._pending_links.items()):
            role = self.role
            is_for_this_term = (hello.shard, hello.term) == self._shard_term
            if isinstance(role, Primary) and is_for_this_term and node in role.feeds:
                del self._pending_links[node]
                role.accept_replica(link, hello)

    def _hand_over_to(self, successor: str, cause: str = "an operator asked") -> None:
        role = self.role
        if isinstance(role, Primary) and role.is_leading and self._handover is None:
            self._handover = Handover(
                self.context, role, successor, cause, self._is_quiet, self._resume
            )
            self._update_barriers()

    def _hand_over_and_leave(self, done: Callable[[], None]) -> None:
        role = self.role
        if (
            isinstance(role, Primary)
            and self._has_majority_without_me()
            and (successor := role.find_successor())
        ):
            self._hand_over_to(successor.node, "its primary is shutting down")
        if self._handover is None:
            done()
        else:
            self._leave = done

    def _has_majority_without_me(self) -> bool:
        """The successor can drop this node from the in-sync set only if a majority of voters
        remains."""
        cluster = self._topology.map
        if cluster is None or self.context.control.leader is None:
            return False
        others = without(cluster.voters, self._topology.my_id)
        return 2 * sum(not cluster.members[node].failed for node in others) > len(cluster.voters)

    def _is_quiet(self) -> bool:
        return not any(listener.has_work_in_flight() for listener in self.listeners)

    def _resume(self) -> None:
        self._end_handover()
        self._update_barriers()

    def _end_handover(self) -> None:
        assert self._handover is not None
        self._handover.cancel()
        self._handover = None
        if self._leave is not None:
            self.context.scheduler.after(_LINGER_SECONDS, self._leave)
