"""Plans the commands without keys that concern every shard. They lock each shard whole."""

from slotwise.node.commands.arguments import as_cursor
from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Command
from slotwise.node.txn.branch_handle import PendingResult
from slotwise.node.txn.multi_key import is_error, split_array, sum_of
from slotwise.node.txn.step_builder import Answer, StepBuilder, ready
from slotwise.node.wire.reply import Reply
from slotwise.node.wire.responses import decode

_SHARD_BITS = 14


def broadcast(builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
    parts = _on_every_shard(builder, args)
    if command.span is Span.PROGRAMS:
        # The next command may be a script, which this node looks up at once.
        builder.attempt.flush()
    return lambda: next((part() for part in parts if is_error(part())), parts[0]())


def dbsize(builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
    return sum_of(_on_every_shard(builder, args))


def keys(builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
    parts = _on_every_shard(builder, args)

    def answer() -> bytes:
        counts, items = zip(*(split_array(part()) for part in parts), strict=True)
        return b"*%d\r\n%b" % (sum(counts), b"".join(items))

    return answer


def randomkey(builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
    parts = _on_every_shard(builder, args)
    random = builder.client.db.space.random

    def answer() -> bytes:
        found = [part() for part in parts if decode(part()) is not None] or [parts[0]()]
        return found[random.randrange(len(found))]

    return answer


def scan(builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
    """The cursor's low bits name a shard, and the rest is that shard's own cursor."""
    cursor, first = divmod(as_cursor(args[1]), 1 << _SHARD_BITS)
    branches = builder.attempt.all_branches()
    count, found, following = 0, b"", 0
    # A page goes on into the next shard, so a small keyspace takes one call, as on one Redis.
    for index in range(min(first, len(branches) - 1), len(branches)):
        part = builder.send(branches[index], _at(args, cursor), [])
        builder.attempt.flush()
        if is_error(part()):
            return part
        _, _, next_cursor, page = part().split(b"\r\n", 3)
        its_count, items = split_array(page)
        count, found, cursor = count + its_count, found + items, 0
        if next_cursor != b"0":
            following = int(next_cursor) << _SHARD_BITS | index
            break
    reply = Reply()
    reply.array(2)
    reply.bulk(b"%d" % following)
    reply.array(count)
    reply.raw(found)
    return ready(reply.take())


def _at(args: list[bytes], cursor: int) -> list[bytes]:
    return [args[0], b"%d" % cursor, *args[2:]]


def _on_every_shard(builder: StepBuilder, args: list[bytes]) -> list[PendingResult]:
    return [builder.send(branch, args, []) for branch in builder.attempt.all_branches()]
