"""Chooses how a command runs across shards."""

from collections.abc import Callable
from typing import Final

from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.txn import everywhere, recipes
from slotwise.node.txn.footprint import (
    KEYSPACE_WIDE,
    PROGRAM_CHANGES,
    follows_patterns,
    is_irrevocable,
    is_keyless,
)
from slotwise.node.txn.gathering import gather
from slotwise.node.txn.scope import Answer, Scope, ready
from slotwise.node.wire.errors import CommandError

Recipe = Callable[[Scope, Command, list[bytes]], Answer]

# These know all their steps at once, so they need no round of their own.
_ONE_ROUND: Final[dict[str, Recipe]] = {
    **dict.fromkeys(["del", "unlink", "exists", "touch"], recipes.count),
    "mget": recipes.mget,
    "mset": recipes.mset,
}
_POPS: Final = frozenset(
    ["lmpop", "blmpop", "blpop", "brpop", "zmpop", "bzmpop", "bzpopmin", "bzpopmax"]
)
# Any other command whose keys are on several shards is gathered.
_SPANNING: Final[dict[str, Recipe]] = {
    **_ONE_ROUND,
    **dict.fromkeys(["msetnx", "msetex"], recipes.mset_if),
    **dict.fromkeys(_POPS, recipes.pop_first),
    **dict.fromkeys(["lmove", "blmove", "rpoplpush", "brpoplpush"], recipes.move_item),
    **dict.fromkeys(["xread", "xreadgroup"], recipes.read_streams),
    "smove": recipes.move_member,
}
_EVERYWHERE: Final[dict[str, Recipe]] = {
    **dict.fromkeys(KEYSPACE_WIDE | PROGRAM_CHANGES, everywhere.broadcast),
    "dbsize": everywhere.dbsize,
    "keys": everywhere.keys,
    "randomkey": everywhere.randomkey,
    "scan": everywhere.scan,
}


def needs_no_shard(command: Command) -> bool:
    return is_keyless(command) and command.name not in _EVERYWHERE


def takes_one_round(command: Command) -> bool:
    return command.sole_key > 0 or command.name in _ONE_ROUND or needs_no_shard(command)


def stops_at_first_key(command: Command) -> bool:
    """If that key exists."""
    return command.name in _POPS


def plan(scope: Scope, command: Command, args: list[bytes]) -> Answer:
    """For any command but a script or one that `needs_no_shard`."""
    position = command.sole_key
    if 0 < position < len(args):
        key = args[position]
        return scope.send(scope.attempt.share_of(key), args, (key,))
    try:
        recipe = _ONE_ROUND.get(command.name) or _EVERYWHERE.get(command.name) or _by_keys
        return recipe(scope, command, args)
    except CommandError as error:
        message = scope.client.new_message()
        message.error(error.message)
        return ready(message.take())


def _by_keys(scope: Scope, command: Command, args: list[bytes]) -> Answer:
    if is_irrevocable(command):
        raise CommandError(
            f"ERR {command.name.upper()} takes keys of one shard, outside MULTI and scripts"
        )
    keys = command.keys(args)
    if not keys:
        return ready(scope.rehearse(args).reply)
    shares = set(map(scope.attempt.share_of, keys))
    may_block = scope.may_block and command.flags & table.BLOCKING
    if len(shares) == 1 and not may_block and not follows_patterns(command, args):
        return scope.send(shares.pop(), args, keys)
    return _SPANNING.get(command.name, gather)(scope, command, args)
