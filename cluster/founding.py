"""How blank nodes (those without a map) find their cluster, or found a new one.

The founder is the node that answers at the first seed. `joining` drives these transitions:

    node               event                                        result
    any blank node     each heartbeat                               sends the founder an Offer
    any blank node     a peer's heartbeat names a cluster           fetches that cluster's map
    any blank node     it gets a map that `may_adopt` allows        saves it, and is not blank
    the blank founder  every seed and enough nodes have offered     makes the first map

Invariants:
- Only the founder makes a first map, and only while every seed has a fresh Offer of the same plan.
- Once another node answers at a seed, no map is accepted from the one that answered there before.
- So a wiped seed cannot found a second cluster while another seed has, or can still get, the first.

If every seed is wiped, the other members keep dialling them, and a founder with few seeds waits
briefly for that before it founds.
"""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from random import Random

from msgspec.structs import replace

from slotwise.cluster.map import Address, ClusterMap, Member
from slotwise.cluster.messages import Offer
from slotwise.cluster.peers import FEW_SEEDS, ExpectedPeer
from slotwise.cluster.placement import first_map


@dataclass(frozen=True)
class Plan:
    """The cluster to form. Every founding node must be given the same."""

    # Bus addresses, sorted.
    seeds: tuple[Address, ...] = ()
    shards: int = 1
    replicas: int = 0

    @property
    def node_count(self) -> int:
        return self.shards * (self.replicas + 1)

    def __str__(self) -> str:
        digest = sha256(" ".join(map(str, self.seeds)).encode()).hexdigest()[:8]
        seeds = f"{len(self.seeds)} seeds (list {digest})"
        return f"{self.shards} shards, {self.replicas} replicas each, {seeds}"


def random_id(random: Random) -> str:
    return random.randbytes(20).hex()


class Founding:
    def __init__(self, me: str, plan: Plan, timeout: float, log: Callable[[str], None]) -> None:
        self.plan = plan
        # Who last answered at each seed; "" until someone has.
        self.answers = dict.fromkeys(plan.seeds, "")
        self._me = me
        self._timeout = timeout
        self._log = log
        self._displaced: set[str] = set()
        self._offers: dict[str, tuple[Offer, float]] = {}

    @property
    def founder(self) -> str:
        return next(iter(self.answers.values()), "")

    @property
    def my_seed(self) -> str:
        return self._seed_of(self._me)

    def other_seeds(self) -> list[ExpectedPeer]:
        return [(address, node) for address, node in self.answers.items() if node != self._me]

    def links(self) -> list[ExpectedPeer]:
        """Those that founding waits for: between the first seed and each of the others."""
        return self.other_seeds() if self.founder == self._me else list(self.answers.items())[:1]

    def seeds_to_poll(self, is_blank: bool, now: float) -> list[str]:
        """The seeds to poll for a map while there is no leader. Only a founder needs them all.
        Others take a few at a time, each for long enough to notice a dead link."""
        nodes = [node for node in self.answers.values() if node]
        if len(nodes) <= FEW_SEEDS or (is_blank and self.founder == self._me):
            return nodes
        first = int(now / (2 * self._timeout)) * FEW_SEEDS
        return [self.founder, *(nodes[(first + step) % len(nodes)] for step in range(FEW_SEEDS))]

    def found_at(self, address: Address, node: str) -> None:
        before = self.answers.get(address)
        if before is not None:
            self.answers[address] = node
            self._displaced.add(before)
            self._displaced.difference_update(self.answers.values())

    def may_adopt(self, sender: str, cluster: ClusterMap) -> bool:
        """An unrelated cluster may dial this node's port by chance, and its map must be refused."""
        if sender in self._displaced or not self.answers:
            return False
        # A member that became a seed only after it joined may be known by its address alone.
        seeds = {name for each in cluster.members.values() for name in (each.seed, str(each.bus))}
        has_my_seeds = seeds.issuperset(map(str, self.answers))
        return has_my_seeds or self._me in cluster.members or sender in self.answers.values()

    def on_offer(self, offer: Offer, now: float) -> None:
        if offer.plan != str(self.plan) and offer.member.id not in self._offers:
            self._log(f"Node {offer.member} wants {offer.plan}, but this node wants {self.plan}")
        self._offers[offer.member.id] = offer, now + self._timeout

    def withdraw(self, node: str) -> None:
        self._offers.pop(node, None)

    def found(self, random: Random, now: float) -> ClusterMap | None:
        """The first map, if this node is the founder and everyone is there."""
        if self.founder != self._me or self.awaited(now):
            return None
        blank = self._blank(now)
        seeds = [blank.pop(node) for node in dict.fromkeys(self.answers.values())]
        # With no boot number, each must announce itself, which shows that it has the map.
        members = [replace(member, seed=self._seed_of(member.id), boot=0) for member in seeds]
        members += [replace(member, boot=0) for member in sorted(blank.values(), key=_bus)]
        holders = {node for node, (offer, _) in self._offers.items() if offer.has_data}
        return first_map(random_id(random), members, self.plan.shards, self.plan.replicas, holders)

    def awaited(self, now: float) -> str:
        """What founding waits for, in words; "" if nothing."""
        if self.founder != self._me:
            return f"the first seed, whose bus is at {self.plan.seeds[0]}"
        blank = self._blank(now)
        if missing := [str(seed) for seed, node in self.answers.items() if node not in blank]:
            return f"the seeds whose buses are at {', '.join(missing)}"
        shortfall = self.plan.node_count - len(blank)
        return f"{shortfall} more of its {self.plan.node_count} nodes" if shortfall > 0 else ""

    def _blank(self, now: float) -> dict[str, Member]:
        self._offers = {node: held for node, held in self._offers.items() if now < held[1]}
        plan = str(self.plan)
        return {
            node: offer.member for node, (offer, _) in self._offers.items() if offer.plan == plan
        }

    def _seed_of(self, node: str) -> str:
        return next((str(seed) for seed, found in self.answers.items() if found == node), "")


def _bus(member: Member) -> Address:
    return member.bus
