"""Chooses how a command is split into steps on several shards."""

from collections.abc import Callable
from typing import Final

from slotwise.node.commands import table
from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Command
from slotwise.node.txn import all_shards, multi_key
from slotwise.node.txn.footprint import (
    follows_patterns,
    is_keyless,
)
from slotwise.node.txn.gather import gather
from slotwise.node.txn.step_builder import Answer, StepBuilder, ready
from slotwise.node.wire.errors import CommandError

Planner = Callable[[StepBuilder, Command, list[bytes]], Answer]

# These know all their steps at once, so they need no round of their own.
_ONE_ROUND: Final[dict[Span, Planner]] = {
    Span.COUNT: multi_key.count,
    Span.GET_EACH: multi_key.mget,
    Span.SET_EACH: multi_key.mset,
}
# For keys on several shards. Any other such command falls back to `gather`.
_SPANNING: Final[dict[Span, Planner]] = {
    Span.SET_EACH_IF: multi_key.mset_if,
    Span.POP_FIRST: multi_key.pop_first,
    Span.MOVE_ITEM: multi_key.move_item,
    Span.MOVE_MEMBER: multi_key.move_member,
    Span.READ_STREAMS: multi_key.read_streams,
}
_ALL_SHARDS: Final[dict[Span, Planner]] = {
    Span.ALL_SHARDS: all_shards.broadcast,
    Span.PROGRAMS: all_shards.broadcast,
    Span.SUM_OF_SHARDS: all_shards.dbsize,
    Span.JOIN_OF_SHARDS: all_shards.keys,
    Span.RANDOM_SHARD: all_shards.randomkey,
    Span.SCAN_SHARDS: all_shards.scan,
}


def needs_no_shard(command: Command) -> bool:
    return is_keyless(command) and command.span not in _ALL_SHARDS


def takes_one_round(command: Command) -> bool:
    return command.sole_key > 0 or command.span in _ONE_ROUND or needs_no_shard(command)


def stops_at_first_key(command: Command) -> bool:
    """Whether the command ignores its other keys if the first one exists."""
    return command.span is Span.POP_FIRST


def plan(builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
    """For any command but a script or one that `needs_no_shard`."""
    position = command.sole_key
    if 0 < position < len(args):
        key = args[position]
        return builder.send(builder.attempt.branch_of(key), args, (key,))
    try:
        planner = _ONE_ROUND.get(command.span) or _ALL_SHARDS.get(command.span) or _by_keys
        return planner(builder, command, args)
    except CommandError as error:
        message = builder.client.new_message()
        message.error(error.message)
        return ready(message.take())


def _by_keys(builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
    if command.span is Span.EXTERNAL:
        raise CommandError(
            f"ERR {command.name.upper()} takes keys of one shard, outside MULTI and scripts"
        )
    keys = command.keys(args)
    if not keys:
        return ready(builder.run_on_empty(args).reply)
    branches = set(map(builder.attempt.branch_of, keys))
    may_block = builder.may_block and command.flags & table.BLOCKING
    if len(branches) == 1 and not may_block and not follows_patterns(command, args):
        return builder.send(branches.pop(), args, keys)
    return _SPANNING.get(command.span, gather)(builder, command, args)
