"""Plans the multi-key commands that can be split into steps on each key, without copying whole
values."""

from typing import Final

from slotwise.node.commands.keyspec import CountedKeys, Keys
from slotwise.node.commands.table import BLOCKING, WRITE, Command, wrong_arity
from slotwise.node.txn import messages
from slotwise.node.txn.branch_handle import BranchHandle, PendingResult
from slotwise.node.txn.messages import Action, StepResult
from slotwise.node.txn.step_builder import Answer, StepBuilder, ready
from slotwise.node.wire.responses import ResponseSplitter

_ZERO: Final = b":0\r\n"
_ONE: Final = b":1\r\n"
_NULLS: Final = (b"$-1\r\n", b"*-1\r\n", b"_\r\n")
_NO_TYPE: Final = b"+none\r\n"
_USUAL_ENDS: Final = [b"right", b"left"]
_TYPES: Final = {"list": b"+list\r\n", "sorted-set": b"+zset\r\n"}


def is_error(reply: bytes) -> bool:
    return reply.startswith(b"-")


def is_null(reply: bytes) -> bool:
    return reply in _NULLS


def split_array(reply: bytes) -> tuple[int, bytes]:
    """Its length, and its items."""
    header, _, items = reply.partition(b"\r\n")
    return int(header[1:]), items


def sum_of(parts: list[PendingResult]) -> Answer:
    if len(parts) == 1:
        return parts[0]
    return lambda: b":%d\r\n" % sum(int(part()[1:]) for part in parts)


def count(builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
    """DEL, UNLINK, EXISTS and TOUCH."""
    by_branch: dict[BranchHandle, list[bytes]] = {}
    for key in args[1:]:
        by_branch.setdefault(builder.attempt.branch_of(key), []).append(key)
    return sum_of(
        [builder.send(branch, [args[0], *keys], keys) for branch, keys in by_branch.items()]
    )


def mget(builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
    owners = list(map(builder.attempt.branch_of, args[1:]))
    by_branch: dict[BranchHandle, list[bytes]] = {branch: [] for branch in owners}
    for branch, key in zip(owners, args[1:], strict=True):
        by_branch[branch].append(key)
    parts = {
        branch: builder.send(branch, [args[0], *keys], keys) for branch, keys in by_branch.items()
    }

    def answer() -> bytes:
        values = {}
        for branch, part in parts.items():
            values[branch] = splitter = ResponseSplitter()
            splitter.feed(part().partition(b"\n")[2])
        return b"*%d\r\n%b" % (len(owners), b"".join([values[s].next() or b"" for s in owners]))

    return answer


def mset(builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
    if len(args) % 2 == 0:
        raise wrong_arity(command.name)
    return _on_each_shard(builder, command, args)


def mset_if(builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
    """MSETNX and MSETEX. A condition that holds for all keys also holds for each shard's."""
    on_empty = builder.run_on_empty(args)
    if is_error(on_empty.reply):
        return ready(on_empty.reply)
    keys = command.keys(args)
    options = {word.lower() for word in args[command.key_positions(args)[-1] + 2 :]}
    if command.name == "msetnx" or options & {b"nx", b"xx"}:
        builder.admit(args, keys)
        checks = [builder.send_internal(b"EXISTS", key) for key in keys]
        builder.attempt.wait_for(checks)
        if any(check() != (_ONE if b"xx" in options else _ZERO) for check in checks):
            return ready(_ZERO)
    return _on_each_shard(builder, command, args)


def pop_first(builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
    """The pops of lists and sorted sets that take the first of several keys."""
    on_empty = builder.run_on_empty(args)
    if is_error(on_empty.reply):
        return ready(on_empty.reply)
    positions = command.key_positions(args)
    # Check a local first key on its own: that needs no message, and usually finds an item.
    own = 1 if builder.attempt.branch_of(args[positions[0]]).is_local else 0
    for batch in (positions[:own], positions[own:]):
        builder.admit(args, [args[at] for at in batch])
        types = {at: builder.send_internal(b"TYPE", args[at]) for at in batch}
        builder.attempt.wait_for(list(types.values()))
        for at, found in types.items():
            if found() == _TYPES[command.group] or not (builder.has_waited or found() == _NO_TYPE):
                step = builder.step(Action.RUN, _narrowed(command, args, [at]))
                return builder.attempt.branch_of(args[at]).add(step, [args[at]])
    return builder.found_nothing(on_empty)


def move_item(builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
    """LMOVE, RPOPLPUSH and their blocking forms."""
    attempt, db, source, target = builder.attempt, builder.client.db.index, args[1], args[2]
    ends = [end.lower() for end in args[3:5]] if command.name.endswith("lmove") else _USUAL_ENDS
    if command.flags & BLOCKING or ends[0] not in _USUAL_ENDS or ends[1] not in _USUAL_ENDS:
        on_empty = builder.run_on_empty(args)
        if is_error(on_empty.reply):
            return ready(on_empty.reply)
    builder.admit(args, [source, target])
    item = builder.send_internal(b"LINDEX", source, b"0" if ends[0] == b"left" else b"-1")
    is_list = attempt.copies.is_large_list(db, target)
    length = PendingResult(None) if is_list else builder.send_internal(b"LLEN", target)
    attempt.wait_for([item, length])
    if is_null(item()) or (is_error(item()) and builder.has_waited):
        return builder.found_nothing(builder.run_on_empty(args))
    if is_error(item()) or is_error(length()):
        return item if is_error(item()) else length
    content = item().partition(b"\n")[2][:-2]
    builder.send_internal(b"LPUSH" if ends[1] == b"left" else b"RPUSH", target, content)
    builder.send_internal(b"LPOP" if ends[0] == b"left" else b"RPOP", source)
    attempt.copies.note_large_list(db, target)
    return item


def move_member(builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
    source, target, member = args[1:]
    builder.admit(args, [source, target])
    size = builder.send_internal(b"SCARD", source)
    deadline = builder.send_internal(b"PEXPIRETIMEMEMBER", source, member)
    is_there = builder.send_internal(b"SISMEMBER", target, member)
    builder.attempt.wait_for([size, deadline, is_there])
    if size() == _ZERO or is_error(size()):
        return size
    if is_error(is_there()):
        return is_there
    when = int(deadline()[1:])
    if when < -1:
        return ready(_ZERO)
    builder.send_internal(b"SADD", target, member)
    if when > 0 and is_there() == _ZERO:
        builder.send_internal(b"PEXPIREMEMBERAT", target, member, b"%d" % when)
    return builder.send_internal(b"SREM", source, member)


def read_streams(builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
    """XREAD and XREADGROUP. Each stream gets a dry run first, as one error must leave all
    unread."""
    keys = command.keys(args)
    options, ids = args[: -2 * len(keys)], args[-len(keys) :]
    builder.admit(args, keys)

    def on_each(action: Action, flags: int) -> list[PendingResult]:
        return [
            builder.attempt.branch_of(key).add(
                builder.step(action, [*options, key, at], flags), [key]
            )
            for key, at in zip(keys, ids, strict=True)
        ]

    parts = on_each(Action.DRY_RUN, messages.MAY_BLOCK if builder.may_block else 0)
    builder.attempt.flush()
    tried = [part.outcome for part in parts]
    if error := next((each.reply for each in tried if is_error(each.reply)), b""):
        return ready(error)
    if all(each.retry_args for each in tried):
        retry_args = (*options, *keys, *(each.retry_args[-1] for each in tried))
        builder.blocked = StepResult(retry_args=retry_args, timeout_ms=tried[0].timeout_ms)
    if command.flags & WRITE and not (builder.blocked and builder.has_waited):
        parts = on_each(Action.RUN, 0)
    resp3 = builder.client.reply.resp3
    return lambda: _merged_streams([part() for part in parts], resp3)


def _merged_streams(replies: list[bytes], resp3: bool) -> bytes:
    found = [split_array(reply)[1] for reply in replies if reply and reply not in _NULLS]
    if not found:
        return b"_\r\n" if resp3 else b"*-1\r\n"
    return b"%b%d\r\n%b" % (b"%" if resp3 else b"*", len(found), b"".join(found))


def _on_each_shard(builder: StepBuilder, command: Command, args: list[bytes]) -> Answer:
    """For a command whose parts all give the same reply."""
    by_branch: dict[BranchHandle, list[int]] = {}
    for at in command.key_positions(args):
        by_branch.setdefault(builder.attempt.branch_of(args[at]), []).append(at)
    parts = [
        builder.send(branch, _narrowed(command, args, chosen), [args[at] for at in chosen])
        for branch, chosen in by_branch.items()
    ]
    return parts[0]


def _narrowed(command: Command, args: list[bytes], chosen: list[int]) -> list[bytes]:
    """The same request with only the keys at these positions, and any values that go with them."""
    spec, positions = command.key_specs[0], command.key_positions(args)
    assert isinstance(spec, (Keys, CountedKeys))
    narrowed = args[: positions[0]]
    if isinstance(spec, CountedKeys):
        narrowed[-1] = b"%d" % len(chosen)
    for at in chosen:
        narrowed += args[at : at + spec.step]
    return narrowed + args[positions[-1] + spec.step :]
