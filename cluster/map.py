"""The cluster map: the one small immutable value that all nodes agree on.

Records are encoded by field name, so a release may add a field that has a default.
"""

from functools import cached_property
from typing import Annotated, Final

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from slotwise.cluster.config import ClusterConfig
from slotwise.cluster.slots import SLOT_COUNT

DEFAULT_LISTENER: Final = "default"
NO_SHARD: Final = -1

# Ids reach logs and CLUSTER NODES, so one from a peer is checked like any other input.
NodeId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{40}\Z")]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Slot = Annotated[int, Meta(ge=0, lt=SLOT_COUNT)]
Line = Annotated[str, Meta(pattern=r"\A[ -~]*\Z", max_length=200)]
SlotRanges = tuple[tuple[Slot, Slot], ...]


class Address(Struct, frozen=True, order=True, array_like=True):
    host: str
    port: Annotated[int, Meta(ge=0, le=65535)]

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class Member(Struct, frozen=True, omit_defaults=True):
    """A node, known by the id in its data directory."""

    id: NodeId
    bus: Address
    # Where clients reach it, by the name of the listener that they came in through.
    listeners: dict[str, Address]
    # The machine it runs on. Copies of a shard go on different ones where possible.
    host: str
    # The entry of the seed list at which it answers, if any.
    seed: str = ""
    # A random number for each run of the process; 0 until the first run has announced itself.
    boot: Count = 0
    failed: bool = False
    # Replaced or forgotten. It stays in the map only while it votes or is a primary.
    leaving: bool = False
    # What operators call it. Several members may have the same.
    name: str = ""

    def __post_init__(self) -> None:
        if DEFAULT_LISTENER not in self.listeners:
            raise ValueError("a member needs a default listener")

    def address(self, listener: str = DEFAULT_LISTENER) -> Address:
        return self.listeners.get(listener) or self.listeners[DEFAULT_LISTENER]

    def __str__(self) -> str:
        return f"{self.id[:8]} ({self.address()})"


class Shard(Struct, frozen=True, omit_defaults=True):
    id: NodeId
    # Sorted, disjoint, inclusive ranges.
    slots: SlotRanges
    primary: NodeId
    replicas: tuple[NodeId, ...]
    # The nodes that hold every answered write. The primary is always one of them.
    in_sync: tuple[NodeId, ...]
    # Raised at every promotion and at every restart of the primary.
    term: Count = 1
    # Raised at every change to this record, other than to its slots.
    version: Count = 1
    # What the latest change was and why, for logs and status.
    cause: str = ""
    # It is removed, with its nodes, once its slots have moved.
    retiring: bool = False
    # If so, it may hold decisions on transactions even while it has no slots.
    has_lost_slots: bool = False
    # A log position that was committed when the in-sync set last shrank. It reveals when the
    # remaining copies have been restored from an older backup.
    committed: tuple[Count, Count] = (0, 0)

    @property
    def nodes(self) -> tuple[str, ...]:
        return (self.primary, *self.replicas)

    @property
    def slot_count(self) -> int:
        return sum(last - first + 1 for first, last in self.slots)


class Move(Struct, frozen=True, omit_defaults=True):
    """The intent to give slots to another shard. See `cluster.moves`."""

    id: Count
    source: NodeId
    target: NodeId
    # Those that have yet to move.
    slots: SlotRanges
    round: Count = 0
    cause: Line = ""


class ClusterMap(Struct, frozen=True, dict=True):
    cluster_id: NodeId
    # Raised by one with every commit.
    epoch: Count
    members: dict[NodeId, Member]
    voters: tuple[NodeId, ...]
    shards: tuple[Shard, ...]
    # A node that joins becomes a replica of a shard that has fewer than this, else a spare.
    replicas_per_shard: Count
    moves: tuple[Move, ...] = ()
    # Raised by every order of an operator.
    revision: Count = 0
    # For members and proxies only. See `for_clients`.
    config: ClusterConfig = msgspec.field(default_factory=ClusterConfig)

    def __post_init__(self) -> None:
        named = {node for shard in self.shards for node in shard.nodes + shard.in_sync}
        if not self.voters or not named.union(self.voters) <= self.members.keys():
            raise ValueError("a map needs voters, and may name only its members")

    @cached_property
    def slot_table(self) -> list[int]:
        """For each slot, its shard's index in `shards`, or NO_SHARD."""
        table = [NO_SHARD] * SLOT_COUNT
        for index, shard in enumerate(self.shards):
            for first, last in shard.slots:
                table[first : last + 1] = [index] * (last - first + 1)
        return table

    @cached_property
    def _shards_by_node(self) -> dict[str, Shard]:
        return {node: shard for shard in self.shards for node in shard.nodes}

    def shard(self, shard_id: str) -> Shard | None:
        return next((shard for shard in self.shards if shard.id == shard_id), None)

    def shard_of_node(self, node_id: str) -> Shard | None:
        return self._shards_by_node.get(node_id)

    def shard_of_slot(self, slot: int) -> Shard | None:
        index = self.slot_table[slot]
        return None if index == NO_SHARD else self.shards[index]

    def is_up(self, shard: Shard) -> bool:
        """Whether the shard has a primary that has announced itself and is not marked failed."""
        primary = self.members[shard.primary]
        return primary.boot != 0 and not primary.failed

    def with_member(self, member: Member) -> "ClusterMap":
        return replace(self, members={**self.members, member.id: member})

    def with_shard(self, shard: Shard, cause: str) -> "ClusterMap":
        """The map with this shard in place of the one of the same id, at its next version."""
        changed = replace(shard, version=shard.version + 1, cause=cause)
        shards = tuple(changed if old.id == shard.id else old for old in self.shards)
        return replace(self, shards=shards)

    def for_clients(self) -> "ClusterMap":
        return replace(self, config=ClusterConfig())

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @staticmethod
    def decode(data: bytes) -> "ClusterMap":
        """Raises ValueError unless `data` is a well-formed map."""
        return msgspec.msgpack.decode(data, type=ClusterMap)
