"""Chooses how a command is split into steps on several shards."""

from collections.abc import Callable
from typing import Final

from slotwise.node.commands import table
from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Command
from slotwise.node.txn import all_shards, multi_key
from slotwise.node.txn.copies import may_run_on_copies
from slotwise.node.txn.footprint import follows_patterns, is_keyless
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


def needs_every_shard(command: Command) -> bool:
    return command.span in _ALL_SHARDS


def takes_one_round(command: Command) -> bool:
    return command.sole_key > 0 or command.span in _ONE_ROUND or needs_no_shard(command)


def stops_at_first_key(command: Command) -> bool:
    """Whether the command ignores its other keys if the first one exists."""
    return command.span is Span.POP_FIRST


def plan(builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
    """For any command but a script or one that `needs_no_shard`."""
    attempt, position = builder.attempt, command.sole_key
    if 0 < position < len(args):
        key = args[position]
        attempt.awaited.note(attempt.position, command, args)
        return builder.send(attempt.branch_of(key), args, [key])
    try:
        attempt.awaited.note(attempt.position, command, args)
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
    attempt = builder.attempt
    first = attempt.branch_of(keys[0])
    may_block = builder.may_block and command.flags & table.BLOCKING != 0
    is_on_one_shard = all(attempt.branch_of(key) is first for key in keys)
    if is_on_one_shard and not may_block and not follows_patterns(command, args):
        return builder.send(first, args, keys)
    if _has_copies(builder, command, args, keys, may_block):
        reply = builder.run_on_copies(command, args, keys)
        if not may_block or attempt.copies.has_had_effect:
            return ready(reply)
        if multi_key.is_null(reply):
            return builder.found_nothing(builder.run_on_empty(args))
    return _SPANNING.get(command.span, gather)(builder, command, args)


def _has_copies(
    builder: StepBuilder, command: Command, args: list[bytes], keys: list[bytes], may_block: bool
) -> bool:
    """It fetches them, unless the command has a cheaper plan or one of its values is large."""
    attempt, db = builder.attempt, builder.client.db.index
    if not may_run_on_copies(command, args) or (may_block and command.span is Span.READ_STREAMS):
        return False
    if attempt.copies.has(db, keys):
        return True
    if stops_at_first_key(command) or any(attempt.copies.is_large(key) for key in keys):
        return False
    attempt.fetch_copies(db, keys)
    return attempt.copies.has(db, keys)
