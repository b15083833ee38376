"""Chooses how a command runs across shards."""

from collections.abc import Callable
from typing import Final

from slotwise.node.commands import table
from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Command
from slotwise.node.txn import everywhere, recipes
from slotwise.node.txn.footprint import (
    follows_patterns,
    is_keyless,
)
from slotwise.node.txn.gathering import gather
from slotwise.node.txn.scope import Answer, Scope, ready
from slotwise.node.wire.errors import CommandError

Recipe = Callable[[Scope, Command, list[bytes]], Answer]

# These know all their steps at once, so they need no round of their own.
_ONE_ROUND: Final[dict[Span, Recipe]] = {
    Span.COUNT: recipes.count,
    Span.GET_EACH: recipes.mget,
    Span.SET_EACH: recipes.mset,
}
# For when the keys are on several shards. Any other such command is gathered.
_SPANNING: Final[dict[Span, Recipe]] = {
    Span.SET_EACH_IF: recipes.mset_if,
    Span.POP_FIRST: recipes.pop_first,
    Span.MOVE_ITEM: recipes.move_item,
    Span.MOVE_MEMBER: recipes.move_member,
    Span.READ_STREAMS: recipes.read_streams,
}
_EVERYWHERE: Final[dict[Span, Recipe]] = {
    Span.ALL_SHARDS: everywhere.broadcast,
    Span.PROGRAMS: everywhere.broadcast,
    Span.SUM_OF_SHARDS: everywhere.dbsize,
    Span.JOIN_OF_SHARDS: everywhere.keys,
    Span.RANDOM_SHARD: everywhere.randomkey,
    Span.SCAN_SHARDS: everywhere.scan,
}


def needs_no_shard(command: Command) -> bool:
    return is_keyless(command) and command.span not in _EVERYWHERE


def takes_one_round(command: Command) -> bool:
    return command.sole_key > 0 or command.span in _ONE_ROUND or needs_no_shard(command)


def stops_at_first_key(command: Command) -> bool:
    """If that key exists."""
    return command.span is Span.POP_FIRST


def plan(scope: Scope, command: Command, args: list[bytes]) -> Answer:
    """For any command but a script or one that `needs_no_shard`."""
    position = command.sole_key
    if 0 < position < len(args):
        key = args[position]
        return scope.send(scope.attempt.share_of(key), args, (key,))
    try:
        recipe = _ONE_ROUND.get(command.span) or _EVERYWHERE.get(command.span) or _by_keys
        return recipe(scope, command, args)
    except CommandError as error:
        message = scope.client.new_message()
        message.error(error.message)
        return ready(message.take())


def _by_keys(scope: Scope, command: Command, args: list[bytes]) -> Answer:
    if command.span is Span.EXTERNAL:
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
    return _SPANNING.get(command.span, gather)(scope, command, args)
