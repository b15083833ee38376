"""The fields of a command's record that say how it is routed and how it spans shards."""

from enum import Enum


class Span(Enum):
    """How a command runs when it involves several shards. `txn/plans.py` has the plan for each."""

    # The operands are brought to one shard. It is right for any command that names its keys.
    GATHER = 0
    # The same, for a command whose patterns name further keys, as SORT's do.
    KEY_PATTERNS = 1
    # Each shard does its keys' part.
    COUNT = 2
    GET_EACH = 3
    SET_EACH = 4
    SET_EACH_IF = 5
    POP_FIRST = 6
    MOVE_ITEM = 7
    MOVE_MEMBER = 8
    READ_STREAMS = 9
    # It names no key, and is about every key of the cluster.
    ALL_SHARDS = 10
    SUM_OF_SHARDS = 11
    JOIN_OF_SHARDS = 12
    RANDOM_SHARD = 13
    SCAN_SHARDS = 14
    # It changes the scripts or functions, of which every shard has a copy.
    PROGRAMS = 15
    # It may touch any key of its own shard, and no other's.
    THIS_SHARD = 16
    # It runs other commands, whose keys are known only at run time.
    SCRIPT = 17
    # It changes another server, which cannot be undone, so it cannot span shards.
    EXTERNAL = 18


class ViaProxy(Enum):
    """What the proxy does with a command that has no handler of its own in `proxy/commands/`."""

    # By its keys, or else by its `request_policy`. With neither it is refused.
    ROUTE = 0
    # Any one primary can answer it.
    ANY_SHARD = 1
    # The proxy runs the handler itself.
    LOCAL = 2
    # The proxy sends the client's queued transaction.
    COMMIT = 3
