"""The topology as one node reports it in CLUSTER NODES. It works for Redis too."""

from dataclasses import dataclass

from slotwise.cluster.slots import key_slot


@dataclass(frozen=True)
class NodeLine:
    """A line of CLUSTER NODES."""

    id: str
    port: int
    is_failed: bool
    # The id of its primary, if it is a replica.
    follows: str | None
    epoch: int
    slots: tuple[range, ...]

    @classmethod
    def parse(cls, line: str) -> "NodeLine":
        name, address, flags, primary, _, _, epoch, _, *slots = line.split()
        port = int(address.partition("@")[0].rpartition(":")[2])
        edges = [each.split("-") for each in slots if not each.startswith("[")]
        ranges = tuple(range(int(each[0]), int(each[-1]) + 1) for each in edges)
        follows = None if primary == "-" else primary
        return cls(name, port, "fail" in flags.split(","), follows, int(epoch), ranges)

    def serves(self, slot: int) -> bool:
        return any(slot in slots for slots in self.slots)


class View:
    def __init__(self, info: bytes, nodes: bytes) -> None:
        """From the replies to CLUSTER INFO and CLUSTER NODES."""
        self.entries = [NodeLine.parse(line) for line in nodes.decode().splitlines()]
        fields = dict(line.split(":", 1) for line in info.decode().splitlines())
        self.is_ok = fields["cluster_state"] == "ok"
        # Higher is newer. Within one epoch, a Redis node still learns of new primaries and
        # replicas.
        serving = [entry.epoch for entry in self.entries if entry.slots]
        following = sum(entry.follows is not None for entry in self.entries)
        self.recency = int(fields["cluster_current_epoch"]), len(serving), sum(serving), following

    def primary(self, slot: int) -> NodeLine | None:
        return next((entry for entry in self.entries if entry.serves(slot)), None)

    def replicas(self, primary: NodeLine) -> list[NodeLine]:
        return [entry for entry in self.entries if entry.follows == primary.id]


def slot_of(key: str | bytes) -> int:
    return key_slot(key.encode() if isinstance(key, str) else key)
