"""The commands that a node still runs while it waits to lead, or to hear from its cluster.

Its memory may then be out of date, or lack the locks of prepared transactions. Any command that
is not listed here waits or is refused, so a new command is safe by default.
"""

from typing import Final

from slotwise.node.commands.table import Command
from slotwise.node.storage.barrier import uses_data

# With all their subcommands.
_FAMILIES: Final = frozenset(
    ["acl", "client", "command", "config", "latency", "module", "proxy", "pubsub", "slowlog"]
)
_COMMANDS: Final = frozenset(
    [
        # The connection. EXEC is judged by what it has queued.
        *("auth", "hello", "ping", "echo", "quit", "reset", "select", "asking"),
        *("readonly", "readwrite", "multi", "exec", "discard", "unwatch"),
        *(f"{kind}{verb}" for kind in ("", "p", "s") for verb in ("subscribe", "unsubscribe")),
        # Reports about the node.
        *("info", "role", "time", "lastsave", "monitor", "wait", "waitaof", "function|stats"),
        *("memory|stats", "memory|doctor", "memory|malloc-stats"),
        # The map.
        *(f"cluster|{view}" for view in ("info", "nodes", "shards", "slots", "watchmap", "links")),
        *(f"cluster|{view}" for view in ("myid", "myshardid", "replicas", "slaves", "keyslot")),
        *("cluster|count-failure-reports", "snapshot|sources", "snapshot|shards"),
        # Recovery by an operator. The CLUSTER commands check against the map that they are safe.
        *("shutdown", "script|kill", "function|kill"),
        *("cluster|failover", "cluster|forget", "cluster|reset"),
    ]
)


def needs_settled_role(command: Command) -> bool:
    family, _, subcommand = command.name.partition("|")
    is_listed = command.name in _COMMANDS or family in _FAMILIES or subcommand == "help"
    return not is_listed or uses_data(command)
