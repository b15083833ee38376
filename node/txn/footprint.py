"""The keys that a request may touch, as far as can be told before it runs."""

from typing import Final

from slotwise.node.commands import table
from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Command

_KEYSPACE_WIDE: Final = frozenset(
    [Span.ALL_SHARDS, Span.SUM_OF_SHARDS, Span.JOIN_OF_SHARDS, Span.RANDOM_SHARD, Span.SCAN_SHARDS]
)


def is_keyless(command: Command) -> bool:
    return len(command.key_specs) == 0 or command.flags & table.PUBSUB != 0


def is_publication(command: Command) -> bool:
    return command.flags & table.PUBSUB != 0 and command.flags & table.MAY_REPLICATE != 0


def only_adds(command: Command) -> bool:
    return command.flags & table.DENYOOM != 0 and command.sole_key > 0


def follows_patterns(command: Command, args: list[bytes]) -> bool:
    """Whether it is a SORT whose BY or GET pattern derives keys from the items."""
    if command.span is not Span.KEY_PATTERNS:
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
        """A top-level script counts only for its declared keys, as each call that it makes is
        checked when it runs."""
        span = command.span
        if not is_keyless(command):
            keys = command.keys(args)
            if len(self.keys) == 0:
                self.keys = keys
            else:
                self.keys += keys
            is_open_ended = is_nested and (span is Span.SCRIPT or span is Span.EXTERNAL)
            if is_open_ended or follows_patterns(command, args):
                self.is_shard_wide = self.is_cluster_wide = True
        elif span in _KEYSPACE_WIDE or (is_nested and span is Span.PROGRAMS):
            self.is_shard_wide = self.is_cluster_wide = True
        elif command.flags & table.WRITE or span is Span.THIS_SHARD:
            self.is_shard_wide = True
