"""What `slotwise status` knows. `--json` prints a Report as it is."""

from typing import Literal

from msgspec import Struct

from slotwise.status.hot_report import HotSpots

Health = Literal["healthy", "degraded", "down"]
Role = Literal["primary", "replica", "spare", "standalone"]
State = Literal["serving", "in sync", "catching up", "idle", "loading", "no answer", "failed"]


class Node(Struct):
    """Its figures are None if it did not answer."""

    id: str
    address: str
    role: Role
    state: State
    is_voter: bool = False
    # By the map: whether it holds every answered write of its shard.
    is_in_sync: bool = False
    lag_bytes: int | None = None
    keys: int | None = None
    memory_bytes: int | None = None
    commands_per_second: int | None = None
    # Empty where all nodes have the same, as on one machine.
    name: str = ""

    @property
    def label(self) -> str:
        if not self.name or self.address.startswith((f"{self.name}:", f"{self.name}.")):
            return self.address
        return f"{self.name} ({self.address})"


class ShardStatus(Struct):
    # Its place in the map, from 1.
    number: int
    id: str
    term: int
    slots: list[tuple[int, int]]
    # The primary comes first.
    nodes: list[Node]


class MoveStatus(Struct):
    # Numbers of shards.
    source: int
    target: int
    slots_left: list[tuple[int, int]]


class StatusReport(Struct):
    health: Health
    # What is wrong now.
    problems: list[str]
    # Risks that the cluster was set up with. They do not count against its health.
    warnings: list[str] = []
    epoch: int | None = None
    shards: list[ShardStatus] = []
    # Spares, or the one standalone node.
    other_nodes: list[Node] = []
    moves: list[MoveStatus] = []
    # Only with `--hot`.
    hot_spots: HotSpots | None = None
