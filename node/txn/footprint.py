"""What a request may touch, as far as that shows before it runs."""

from typing import Final

from slotwise.node.commands import table
from slotwise.node.commands.table import Command

# Without keys, yet about every key of the cluster.
KEYSPACE_WIDE: Final = frozenset(
    ["flushall", "flushdb", "swapdb", "keys", "dbsize", "randomkey", "scan"]
)
# They change the programs of which every shard has a copy.
PROGRAM_CHANGES: Final = frozenset(
    [
        "function|load",
        "function|delete",
        "function|flush",
        "function|restore",
        "script|load",
        "script|flush",
    ]
)
_SHARD_WIDE: Final = frozenset(["debug", "cluster|countkeysinslot", "cluster|getkeysinslot"])


def is_script(command: Command) -> bool:
    return command.refine is not None


def is_keyless(command: Command) -> bool:
    return len(command.key_specs) == 0 or command.flags & table.PUBSUB != 0


def is_publication(command: Command) -> bool:
    return command.flags & table.PUBSUB != 0 and command.flags & table.MAY_REPLICATE != 0


def is_irrevocable(command: Command) -> bool:
    """Whether it acts on another server, where no undo reaches."""
    return command.name == "migrate"


def follows_patterns(command: Command, args: list[bytes]) -> bool:
    """Whether it is a SORT that may make up keys from its items."""
    if command.name != "sort" and command.name != "sort_ro":
        return False
    for position in range(3, len(args)):
        if args[position - 1].lower() in (b"by", b"get") and b"*" in args[position]:
            return True
    return False


class Footprint:
    def __init__(self) -> None:
        self.keys: list[bytes] = []
        # Whether it may touch keys of this shard besides those, and keys of other shards.
        self.is_shard_wide = False
        self.is_cluster_wide = False

    def add(self, command: Command, args: list[bytes], is_nested: bool) -> None:
        """A script at the top level counts for its declared keys: it is watched as it runs."""
        if not is_keyless(command):
            self.keys += command.keys(args)
            is_open_ended = is_nested and (is_script(command) or is_irrevocable(command))
            if is_open_ended or follows_patterns(command, args):
                self.is_shard_wide = self.is_cluster_wide = True
        elif command.name in KEYSPACE_WIDE or (is_nested and command.name in PROGRAM_CHANGES):
            self.is_shard_wide = self.is_cluster_wide = True
        elif command.flags & table.WRITE or command.name in _SHARD_WIDE:
            self.is_shard_wide = True
