"""The parts of a command's record that say where it runs."""

from enum import Enum


class Span(Enum):
    """How it runs when it concerns more than one shard. `txn/plans.py` has each one's plan."""

    # The operands are brought to one shard. It is right for any command that names its keys.
    GATHER = 0
    # The same, for a command whose patterns may make up more keys.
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
    # It runs other commands, whose keys show only then.
    SCRIPT = 17
    # It acts on another server, where no undo reaches, and so cannot span shards.
    EXTERNAL = 18


class ViaProxy(Enum):
    """What the proxy does with it, unless `proxy/commands/` has steps for it."""

    # By its keys, or else by its `request_policy`. With neither it is refused.
    ROUTE = 0
    # Any one primary's answer is the answer.
    ANY_SHARD = 1
    # The proxy runs the handler itself.
    LOCAL = 2
    # It sends what the client has queued.
    COMMIT = 3
