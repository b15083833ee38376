"""One node's control plane: it joins Raft, failure detection, joining and proposals to a node."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from random import Random
from typing import Final

from msgspec.structs import replace

from slotwise.cluster import messages
from slotwise.cluster.change_messages import VOTERS_FOR_FAILOVER, leader_messages, own_messages
from slotwise.cluster.changes import TakeOver
from slotwise.cluster.delta import difference, is_unaffected
from slotwise.cluster.detector import BEATS_PER_TIMEOUT, Detector
from slotwise.cluster.environment import ControlPeerLink, Environment
from slotwise.cluster.founding import Plan
from slotwise.cluster.joining import Joining
from slotwise.cluster.map import Address, ClusterMap, Member, Shard, SlotRanges
from slotwise.cluster.messages import AnyChange, Envelope, LogEntry, Message
from slotwise.cluster.peers import ExpectedPeer, Peers
from slotwise.cluster.proposals import Proposals
from slotwise.cluster.raft import Raft
from slotwise.cluster.reconciler import Reconciler
from slotwise.cluster.state import DurableState, SavedState

# Raises a forced map's term and epoch beyond any that the lost voter could reach alone.
_FORCED_LEAP: Final = 1_000_000


class Control:
    """Call `tick` once to start. Events come in by methods; effects leave by `Environment`.

    `me.boot` must be a fresh random number above zero. While `is_current` is false the map
    may be older than one that a previous run acted on, and the node must take no role from it.
    """

    def __init__(
        self,
        me: Member,
        state: SavedState,
        plan: Plan,
        timeout: float,
        environment: Environment,
        random: Random,
    ) -> None:
        self._environment = environment
        self._random = random
        self._timeout = timeout
        self._store = DurableState(state, environment.save)
        self._assemble(me, Plan() if state.was_reset and not state.was_member else plan)

    def _assemble(self, me: Member, plan: Plan) -> None:
        environment, random, timeout = self._environment, self._random, self._timeout
        self.me = me
        self.map: ClusterMap | None = None
        self._detector = Detector(timeout)
        self._peers = Peers(environment, self._detector, timeout / 2)
        self._raft = Raft(self._store, self._peers, environment, random, timeout, self._publish)
        self._joining = Joining(me, plan, timeout, self._store, self._peers, environment)
        self._founding = self._joining.founding
        self._reconciler = Reconciler(me.id, self._detector, timeout)
        self._proposals = Proposals(me.id, self._peers)
        self._beat_at = environment.now()
        self._timer = inf
        self._links_to_primaries = False

    @property
    def is_current(self) -> bool:
        """Whether the map knows this run. If it is a primary, its term is then a fresh one."""
        known = self.map.members.get(self.me.id) if self.map else None
        return known is not None and known.boot == self.me.boot

    @property
    def leader(self) -> str | None:
        """None while no leader is within reach, so that the map may be out of date."""
        return self._raft.leader

    @property
    def cluster_id(self) -> str:
        return self._peers.cluster_id

    @property
    def is_unclustered(self) -> bool:
        """Whether it has neither a map nor seeds. Only `meet` or `claim` gives it a cluster."""
        return self._joining.is_unclustered

    @property
    def is_saved(self) -> bool:
        return self._store.state is self._store.durable

    @property
    def claims(self) -> SlotRanges:
        return self._store.state.claims if self.is_unclustered else ()

    def claim(self, slots: SlotRanges) -> None:
        """Only on an unclustered node. Claiming all slots founds a cluster."""
        if slots != self.claims:
            with self._event() as now:
                self._store.update(claims=slots)
                self._wake(now)

    def meet(self, address: Address) -> str:
        """See `Joining.meet`."""
        if address not in self._joining.meetings:
            self._wake(self._environment.now())
        return self._joining.meet(address, self._environment.now())

    def start_afresh(self, me: Member) -> None:
        """Becomes an unclustered node with a new id. Its links must have been closed."""
        self._store.start_afresh(SavedState(me.id, was_reset=True))
        self._assemble(me, Plan())
        self.tick()

    def declare_data(self) -> None:
        """Before the first `tick` of a blank node: it has keys, which founding must not lose."""
        self._joining.has_data = True

    def is_busy(self, node: str) -> bool:
        """Whether the node is alive but busy, so that its silence must not count as a timeout."""
        return self._detector.is_busy(node, self._environment.now())

    def ping_primaries(self) -> None:
        """Each that is linked answers. From the first call on, this node links to them all."""
        with self._event() as now:
            self._peers.broadcast(self._primaries(), self._heartbeat(True, now))
            if not self._links_to_primaries:
                self._links_to_primaries = True
                self._wake(now)

    def primary_heard_at(self, shard: Shard) -> float | None:
        """None while there is no link to it."""
        node = shard.primary
        if node == self.me.id:
            return inf
        return self._detector.heard_at(node) if self._peers.is_linked(node) else None

    def propose(self, change: AnyChange, settled: Callable[[ClusterMap], None]) -> None:
        """Keeps proposing. `settled` follows `map_changed` for the map that decides the change."""
        self._proposals.add(change, settled)
        self._wake(self._environment.now())

    def force_takeover(self, change: TakeOver) -> bool:
        """Promotes this node without a majority, in a one-shard cluster of fewer than three nodes.
        Whatever the other node accepts until the two meet again is lost. False if not
        applicable."""
        cluster = self.map
        if cluster is None or self.leader or change.is_settled(cluster):
            return False
        if len(cluster.members) >= VOTERS_FOR_FAILOVER or len(cluster.shards) > 1:
            return False
        (shard,) = change.apply(cluster).shards
        shards = (replace(shard, term=shard.term + _FORCED_LEAP),)
        epoch, term = cluster.epoch + _FORCED_LEAP, self._store.state.term + _FORCED_LEAP
        forced = replace(cluster, epoch=epoch, voters=(self.me.id,), shards=shards)
        with self._event() as now:
            self._store.update(term=term, accepted=LogEntry(term, forced))
            self._wake(now)
        return True

    def link_up(self, link: ControlPeerLink, node: str, dialled: Address | None) -> None:
        """`dialled` is None for a link that the peer opened. A node may reach itself."""
        with self._event() as now:
            if node == self.me.id:
                link.close()
            else:
                self._peers.add(link, node, dialled is not None)
                self._detector.heard(node, now)
            if dialled:
                self._joining.found_at(dialled, node)
                self._peers.dial_ended(dialled, now)
            elif self.map is None and node not in self._founding.answers.values():
                self._peers.retry_now()  # It may be a seed that has just started.
            self._greet(node)
            self._wake(now)

    def dial_failed(self, address: Address) -> None:
        with self._event() as now:
            self._peers.dial_ended(address, now)
            self._wake(now)

    def link_down(self, link: ControlPeerLink) -> None:
        with self._event() as now:
            self._peers.lost(link, now)
            self._wake(now)

    def receive(self, link: ControlPeerLink, envelope: Envelope) -> None:
        sender = self._peers.node_of(link)
        if sender is None:
            return
        with self._event() as now:
            if self.cluster_id and envelope.cluster_id not in ("", self.cluster_id):
                self._peers.drop(sender)
            else:
                self._detector.heard(sender, now)
                self._dispatch(sender, envelope, now)

    def vouched(self, node: str) -> None:
        """That node's companion says that its engine is at work."""
        with self._event() as now:
            self._detector.vouched(node, now)

    def saved(self) -> None:
        with self._event() as now:
            self._store.saved()
            self._wake(now)

    def tick(self) -> None:
        with self._event() as now:
            self._timer = inf
            if self.map is None and self._store.durable.committed:
                self._begin(self._store.durable.committed, now)
            self._check_leader(now)
            self._wake(self._raft.tick(now))
            self._watch(now)
            if now >= self._beat_at:
                self._beat(now)
            if self.map:
                self._joining.enrol(self.map, self._propose_own_record, now)
                self._proposals.send_pending(self.map, self.leader)
                self._lead(now)
            else:
                self._joining.try_founding(self._random, now)
            self._environment.check_in(self._watchers(), self._peers.is_linked)
            seeds = [] if self.leader and self.is_current else self._founding.other_seeds()
            self._wake(self._peers.reach(self._needed_links(), seeds, now))
            self._wake(min(self._beat_at, self._detector.next_deadline(now)))

    @contextmanager
    def _event(self) -> Iterator[float]:
        now = self._environment.now()
        stall = now - self._timer
        if stall > self._timeout / (4 * BEATS_PER_TIMEOUT):
            self._detector.discount(stall, now)
            self._timer = now
        yield now
        self._store.flush()

    def _wake(self, when: float) -> None:
        if when < self._timer:
            self._timer = when
            self._environment.set_timer(when)

    def _shard_nodes(self, cluster: ClusterMap) -> tuple[str, ...]:
        shard = cluster.shard_of_node(self.me.id)
        return shard.nodes if shard else ()

    def _watchers(self) -> list[Member]:
        """The nodes that could fail over or drop this one, except those that have never started."""
        cluster = self.map
        if cluster is None or not self.is_current:
            return []
        nodes = dict.fromkeys(cluster.voters + self._shard_nodes(cluster))
        members = (cluster.members[node] for node in nodes if node != self.me.id)
        return [member for member in members if member.boot]

    def _primaries(self) -> list[str]:
        return [shard.primary for shard in self.map.shards] if self.map else []

    def _heartbeat(self, wants_answer: bool, now: float) -> messages.Heartbeat:
        return replace(self._raft.status(wants_answer), busy=self._detector.vouched_for(now))

    def _dispatch(self, sender: str, envelope: Envelope, now: float) -> None:
        leader, message = self.leader, envelope.message
        if self.map is None:
            self._joining.receive(sender, envelope)
        elif envelope.cluster_id:
            self._receive_from_own_cluster(sender, message, self.map, now)
        elif isinstance(message, messages.Fetch | messages.Meet):
            self._peers.send(sender, messages.Committed(self.map))
        if isinstance(message, messages.Heartbeat):
            if message.wants_answer:
                self._peers.send(sender, self._heartbeat(False, now))
            if leader == self.leader and not self._is_marked_failed(sender):
                return  # Most messages are heartbeats, and those change nothing.
        self._wake(now)

    def _is_marked_failed(self, node: str) -> bool:
        member = self.map.members.get(node) if self.map else None
        return member is not None and member.failed

    def _receive_from_own_cluster(
        self, sender: str, message: Message, cluster: ClusterMap, now: float
    ) -> None:
        match message:
            case messages.Heartbeat():
                self._detector.reported_busy(message.busy, now)
                self._raft.on_status(sender, message)
                if message.epoch > self._raft.status().epoch:
                    self._peers.send(sender, messages.Fetch())
            case messages.VoteRequest():
                self._check_leader(now)
                self._raft.on_vote_request(sender, message)
            case messages.Vote():
                self._raft.on_vote(sender, message)
            case messages.Append(entry):
                self._raft.on_append(sender, entry)
            case messages.Propose(change) if self._raft.leads:
                self._proposals.receive(change)
            case messages.Fetch():
                self._peers.send(sender, messages.Committed(cluster))
            case messages.Committed(newer):
                self._adopt(newer)
            case messages.Advanced(delta) if delta.base_epoch == cluster.epoch:
                self._adopt(delta.apply(cluster))
            case messages.Advanced(delta) if delta.epoch > cluster.epoch:
                self._peers.send(sender, messages.Fetch())

    def _greet(self, node: str) -> None:
        self._peers.send(node, self._raft.status(wants_answer=True))
        latest = self._raft.latest
        if latest and node in latest.voters and not self.leader:
            self._raft.campaign_soon()
        if node == self._founding.founder:
            self._joining.offer()

    def _beat(self, now: float) -> None:
        self._beat_at = now + self._timeout / BEATS_PER_TIMEOUT
        if self._raft.leads:
            self._peers.broadcast(self._peers.linked, self._heartbeat(True, now))
        elif not self.leader:
            self._peers.broadcast(self._watched(), self._heartbeat(True, now))
        self._joining.offer()
        self._joining.repeat_meetings(now)
        self._proposals.repeat()
        self._store.stop_deferring()
        self._detector.keep_only([*self._peers.linked, *(self.map.members if self.map else ())])

    def _watched(self) -> list[str]:
        """The leader watches every member and they watch it. With no leader, a node watches the
        voters and some seeds."""
        latest = self._raft.latest
        if self._raft.leads and latest:
            nodes = list(latest.members)
        elif self.leader:
            nodes = [self.leader]
        else:
            seeds = self._founding.seeds_to_poll(self.map is None, self._environment.now())
            nodes = [*(latest.voters if latest else ()), *seeds]
        return [node for node in dict.fromkeys(nodes) if node and node != self.me.id]

    def _watch(self, now: float) -> None:
        watched = self._watched()
        self._detector.watch(watched, now)
        for node in watched:
            # After a partition, a new connection works long before TCP revives an old one.
            if self._detector.suspicion(node, now):
                self._peers.drop(node)

    def _needed_links(self) -> list[ExpectedPeer]:
        wanted: list[ExpectedPeer] = []
        if latest := self._raft.latest:
            shard_nodes = self._shard_nodes(latest)
            nodes = (
                latest.members if self._raft.leads else dict.fromkeys(latest.voters + shard_nodes)
            )
            wanted += [(latest.members[node].bus, node) for node in nodes]
        if self.map is None:
            wanted += self._founding.links()
        elif self._links_to_primaries:
            wanted += [(self.map.members[node].bus, node) for node in self._primaries()]
        wanted += [(address, node) for address, (_, node) in self._joining.meetings.items()]
        return [(address, node) for address, node in wanted if node != self.me.id]

    def _check_leader(self, now: float) -> None:
        latest, leader = self._raft.latest, self.leader
        if latest is None or leader is None:
            return
        if not self._raft.leads:
            # A busy leader keeps its shard, but the map cannot wait for it.
            if why := self._detector.absence(leader, now):
                self._raft.lose_leader(f"leader {leader[:8]} is away, as {why}")
                self._beat_at = now
        elif not self._raft.is_majority(
            node for node in latest.voters if not self._detector.absence(node, now)
        ):
            self._raft.lose_leader("a majority of the voters is out of reach")

    def _lead(self, now: float) -> None:
        cluster = self._raft.latest
        if cluster is None or not self._raft.can_append:
            return
        if cluster.members[self.me.id].leaving and len(cluster.voters) > 1:
            self._raft.resign("this node is leaving")
            return
        proposed = self._proposals.apply_received(cluster)
        self._raft.append(self._reconciler.revise(proposed, self._raft.has_entry_in_term, now))

    def _begin(self, cluster: ClusterMap, now: float) -> None:
        self._peers.cluster_id = cluster.cluster_id
        self._beat_at = now
        self._use_map(cluster)
        if self._founding.founder == self.me.id or not self._founding.answers:
            self._peers.broadcast(self._peers.linked, self._raft.status())

    def _propose_own_record(self, change: AnyChange) -> None:
        self._proposals.add(change, lambda _: self._wake(self._environment.now()))

    def _publish(self, cluster: ClusterMap) -> None:
        now, old = self._environment.now(), self.map
        self._wake(now)
        if old is None or cluster.epoch <= old.epoch:
            return
        delta = difference(old, cluster)
        message = messages.Advanced(delta) if delta else messages.Committed(cluster)
        self._peers.broadcast(self._peers.linked, message)
        for line in leader_messages(old, cluster, lambda node: self._detector.suspicion(node, now)):
            self._environment.log(line)
        self._adopt(cluster)

    def _adopt(self, cluster: ClusterMap) -> None:
        if self.map is None or cluster.epoch <= self.map.epoch:
            return
        state = self._store.state
        if self._raft.leads and cluster.epoch > state.stamp[1]:
            self._raft.lose_leader("another leader has committed a newer map")
        was_member = state.was_member or self.me.id in cluster.members
        # An unaffected node delays its save, as it may share a disk with the nodes that a failover
        # is waiting for.
        can_wait = is_unaffected(self.me.id, self.map, cluster)
        keep = self._store.defer if can_wait else self._store.update
        keep(committed=cluster, was_member=was_member)
        self._use_map(cluster)

    def _use_map(self, cluster: ClusterMap) -> None:
        old, self.map = self.map, cluster
        for line in own_messages(self.me.id, self.me.boot, old, cluster):
            self._environment.log(line)
        self._environment.map_changed(cluster)
        self._proposals.settle(cluster)
