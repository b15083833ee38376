"""Gets a starting node into the map: first it obtains a map, then it proposes its own record."""

from collections.abc import Callable
from random import Random
from typing import Final

from msgspec.structs import replace

from slotwise.cluster import messages
from slotwise.cluster.changes import Announce, Join
from slotwise.cluster.environment import Environment
from slotwise.cluster.founding import Founding, Plan, random_id
from slotwise.cluster.map import Address, ClusterMap, Member
from slotwise.cluster.peers import Peers
from slotwise.cluster.placement import first_map
from slotwise.cluster.ranges import ALL_SLOTS, bits_of
from slotwise.cluster.state import DurableState

# How many node timeouts a newcomer waits to learn whether a seed that does not answer is itself.
_SEED_WAIT_TIMEOUTS: Final = 5
# How many node timeouts a blank founder waits to hear from members of an earlier cluster. They dial
# a missing node at every heartbeat, which is a fifth of a timeout.
_FOUNDING_WAIT_TIMEOUTS: Final = 0.25


class Joining:
    def __init__(
        self,
        me: Member,
        plan: Plan,
        timeout: float,
        store: DurableState,
        peers: Peers,
        environment: Environment,
    ) -> None:
        self.founding = Founding(me.id, plan, timeout, environment.log)
        self.has_data = False
        # CLUSTER MEET requests, by bus address: when each expires, and which node answered.
        self.meetings: dict[Address, tuple[float, str]] = {}
        self._met: set[str] = set()
        self._must_found = False
        self._me = me
        self._timeout = timeout
        self._store = store
        self._peers = peers
        self._environment = environment
        self._started = environment.now()
        self._awaited = ""
        self._declined = ""
        self._proposed: Announce | Join | None = None

    @property
    def is_blank(self) -> bool:
        return self._store.state.committed is None

    @property
    def is_unclustered(self) -> bool:
        return self.is_blank and not self.founding.plan.seeds

    def meet(self, address: Address, now: float) -> str:
        """Call it for as long as the meeting is wanted. Returns who has answered there, if any."""
        _, node = self.meetings.get(address, (now, ""))
        self.meetings[address] = now + self._timeout, node
        return node

    def repeat_meetings(self, now: float) -> None:
        self.meetings = {key: held for key, held in self.meetings.items() if now < held[0]}
        self._peers.broadcast([node for _, node in self.meetings.values()], messages.Meet())
        if not self.is_blank:
            # A missing seed may come back blank, and must hear of this cluster before it founds.
            self._peers.retry_now()

    def found_at(self, address: Address, node: str) -> None:
        if address in self.meetings:
            self.meetings[address] = self.meetings[address][0], node
            self._met.add(node)
            self._peers.send(node, messages.Meet())
        self.founding.found_at(address, node)
        self._me = replace(self._me, seed=self.founding.my_seed)

    def offer(self) -> None:
        if not self.is_blank:
            return
        offer = messages.Offer(self._me, str(self.founding.plan), self.has_data)
        if self.founding.founder == self._me.id:
            self.founding.on_offer(offer, self._environment.now())
        else:
            self._peers.send(self.founding.founder, offer)

    def receive(self, sender: str, envelope: messages.Envelope) -> None:
        """A message that arrives before the first map is in use."""
        if not self.is_blank:
            return  # That map is on its way to the disk.
        match envelope.message:
            case messages.Offer(member) as offer if member.id == sender:
                self.founding.on_offer(offer, self._environment.now())
            case messages.Committed(cluster) if self._may_adopt(sender, cluster):
                if self.founding.founder == self._me.id:
                    self._environment.log(
                        f"Not founding a cluster: node {sender[:8]} still holds "
                        f"cluster {cluster.cluster_id[:8]}, which this blank node will join"
                    )
                self._keep_first_map(cluster)
            case messages.Committed(cluster) if cluster.cluster_id != self._declined:
                self._declined = cluster.cluster_id
                self._environment.log(
                    f"Not joining cluster {cluster.cluster_id[:8]} of node {sender[:8]}: "
                    "it is not known to be the cluster of this node's seeds"
                )
            case messages.Meet() if self.is_unclustered and envelope.cluster_id:
                self._met.add(sender)
                self._peers.send(sender, messages.Fetch())
            case messages.Meet() if self.is_unclustered:
                # Of two that meet each other at once, only one founds.
                is_mutual = any(node == sender for _, node in self.meetings.values())
                self._must_found |= not is_mutual or self._me.id < sender
            case messages.Heartbeat() if envelope.cluster_id:
                self.founding.withdraw(sender)
                self._peers.send(sender, messages.Fetch())

    def try_founding(self, random: Random, now: float) -> None:
        if not self.is_blank:
            return
        if self.is_unclustered:
            self._found_alone(random)
        elif self._is_listening(now):
            return
        elif cluster := self.founding.found(random, now):
            self._environment.log(
                f"Founding cluster {cluster.cluster_id[:8]}: {self.founding.plan}"
            )
            self._keep_first_map(cluster)
        else:
            self._explain_wait(self.founding.awaited(now), now)

    def enrol(
        self, cluster: ClusterMap, propose: Callable[[Announce | Join], None], now: float
    ) -> None:
        """Proposes whatever this run still needs to be in the map."""
        if self._proposed and not self._proposed.is_settled(cluster):
            self._explain_wait("a majority of the voters", now)
            return
        self._proposed = self._next_change(cluster, now)
        if self._proposed:
            propose(self._proposed)

    def _may_adopt(self, sender: str, cluster: ClusterMap) -> bool:
        is_met = self.is_unclustered and sender in self._met
        return is_met or self.founding.may_adopt(sender, cluster)

    def _is_listening(self, now: float) -> bool:
        """A founder need not wait if the plan's nodes are all seeds, and at least three."""
        plan = self.founding.plan
        has_few_seeds = len(plan.seeds) < max(3, plan.node_count)
        return has_few_seeds and now < self._started + _FOUNDING_WAIT_TIMEOUTS * self._timeout

    def _found_alone(self, random: Random) -> None:
        claims = self._store.state.claims
        if self._must_found or bits_of(claims) == ALL_SLOTS:
            cluster = first_map(random_id(random), [replace(self._me, boot=0)], 1, 0)
            self._environment.log(f"Founding cluster {cluster.cluster_id[:8]} with this node alone")
            self._keep_first_map(
                replace(cluster, shards=(replace(cluster.shards[0], slots=claims),))
            )

    def _next_change(self, cluster: ClusterMap, now: float) -> Announce | Join | None:
        me = self._me
        if known := cluster.members.get(me.id):
            announce = Announce(replace(me, seed=me.seed or known.seed), known.boot)
            return None if known.boot == me.boot else announce
        may_be_a_seed = not me.seed and not all(self.founding.answers.values())
        if may_be_a_seed and now < self._started + _SEED_WAIT_TIMEOUTS * self._timeout:
            return None
        if predecessor := _predecessor(me, cluster):
            if predecessor.failed:
                return Join(me, predecessor.id)
            # Two live nodes that claim one place must not take turns at evicting each other.
            self._explain_wait(f"node {predecessor}, which has this address, to fail", now)
        elif self._store.state.was_member:
            self._explain_wait("a start with an empty directory, as it was removed", now)
        elif all(member.boot or member.leaving for member in cluster.members.values()):
            return Join(me, claims=None if self.founding.plan.seeds else self._store.state.claims)
        else:
            # Until every founder has the map, blank seeds could still found another cluster.
            self._explain_wait("every founding node to start", now)
        return None

    def _keep_first_map(self, cluster: ClusterMap) -> None:
        """It is used and passed on only once it is durable."""
        founding_entry = messages.LogEntry(0, cluster) if cluster.epoch == 1 else None
        self._store.update(committed=cluster, accepted=founding_entry)

    def _explain_wait(self, awaited: str, now: float) -> None:
        if awaited != self._awaited and now > self._started + 2 * self._timeout:
            self._awaited = awaited
            self._environment.log(f"This node is outside the cluster, and waits for {awaited}")


def _predecessor(me: Member, cluster: ClusterMap) -> Member | None:
    for member in cluster.members.values():
        if not member.leaving and (member.bus == me.bus or (me.seed and member.seed == me.seed)):
            return member
    return None
