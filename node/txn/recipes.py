"""Multi-key commands that cost the same however large their values are, as steps on each key."""

from typing import Final

from slotwise.node.commands.keyspec import CountedKeys, Keys
from slotwise.node.commands.table import WRITE, Command, wrong_arity
from slotwise.node.txn import messages
from slotwise.node.txn.attempt import Pending, Share
from slotwise.node.txn.messages import Action, Outcome
from slotwise.node.txn.scope import Answer, Scope, ready
from slotwise.node.wire.responses import ResponseSplitter

_ZERO: Final = b":0\r\n"
_ONE: Final = b":1\r\n"
_NULLS: Final = (b"$-1\r\n", b"*-1\r\n", b"_\r\n")
_NO_TYPE: Final = b"+none\r\n"
_TYPES: Final = {"list": b"+list\r\n", "sorted-set": b"+zset\r\n"}


def is_error(reply: bytes) -> bool:
    return reply.startswith(b"-")


def split_array(reply: bytes) -> tuple[int, bytes]:
    """Its length, and its items."""
    header, _, items = reply.partition(b"\r\n")
    return int(header[1:]), items


def sum_of(parts: list[Pending]) -> Answer:
    return lambda: b":%d\r\n" % sum(int(part()[1:]) for part in parts)


def count(scope: Scope, command: Command, args: list[bytes]) -> Answer:
    """DEL, UNLINK, EXISTS and TOUCH."""
    by_share: dict[Share, list[bytes]] = {}
    for key in args[1:]:
        by_share.setdefault(scope.attempt.share_of(key), []).append(key)
    return sum_of([scope.send(share, [args[0], *keys], keys) for share, keys in by_share.items()])


def mget(scope: Scope, command: Command, args: list[bytes]) -> Answer:
    owners = list(map(scope.attempt.share_of, args[1:]))
    by_share: dict[Share, list[bytes]] = {share: [] for share in owners}
    for share, key in zip(owners, args[1:], strict=True):
        by_share[share].append(key)
    parts = {share: scope.send(share, [args[0], *keys], keys) for share, keys in by_share.items()}

    def answer() -> bytes:
        values = {}
        for share, part in parts.items():
            values[share] = splitter = ResponseSplitter()
            splitter.feed(part().partition(b"\n")[2])
        return b"*%d\r\n%b" % (len(owners), b"".join([values[s].next() or b"" for s in owners]))

    return answer


def mset(scope: Scope, command: Command, args: list[bytes]) -> Answer:
    if len(args) % 2 == 0:
        raise wrong_arity(command.name)
    return _on_each_shard(scope, command, args)


def mset_if(scope: Scope, command: Command, args: list[bytes]) -> Answer:
    """MSETNX and MSETEX. What holds of all the keys holds of each shard's."""
    rehearsal = scope.rehearse(args)
    if is_error(rehearsal.reply):
        return ready(rehearsal.reply)
    keys = command.keys(args)
    options = {word.lower() for word in args[command.key_positions(args)[-1] + 2 :]}
    if command.name == "msetnx" or options & {b"nx", b"xx"}:
        scope.admit(args, keys)
        checks = [scope.ask(b"EXISTS", key) for key in keys]
        scope.attempt.flush()
        if any(check() != (_ONE if b"xx" in options else _ZERO) for check in checks):
            return ready(_ZERO)
    return _on_each_shard(scope, command, args)


def pop_first(scope: Scope, command: Command, args: list[bytes]) -> Answer:
    """The pops of lists and sorted sets that take the first of several keys."""
    rehearsal = scope.rehearse(args)
    if is_error(rehearsal.reply):
        return ready(rehearsal.reply)
    positions = command.key_positions(args)
    # Looking at this node's own key first costs nothing, and most often spares the other shards.
    own = scope.attempt.is_local(scope.attempt.share_of(args[positions[0]]))
    for batch in filter(None, (positions[:own], positions[own:])):
        scope.admit(args, [args[at] for at in batch])
        types = {at: scope.ask(b"TYPE", args[at]) for at in batch}
        scope.attempt.flush()
        for at, found in types.items():
            if found() == _TYPES[command.group] or not (scope.has_waited or found() == _NO_TYPE):
                step = scope.step(Action.RUN, _narrowed(command, args, [at]))
                return scope.attempt.share_of(args[at]).add(step, [args[at]])
    return scope.found_nothing(rehearsal)


def move_item(scope: Scope, command: Command, args: list[bytes]) -> Answer:
    """LMOVE, RPOPLPUSH and their blocking forms."""
    rehearsal = scope.rehearse(args)
    if is_error(rehearsal.reply):
        return ready(rehearsal.reply)
    source, target = args[1:3]
    ends = args[3:5] if command.name.endswith("lmove") else (b"right", b"left")
    from_left, to_left = (end.lower() == b"left" for end in ends)
    scope.admit(args, [source, target])
    item = scope.ask(b"LINDEX", source, b"0" if from_left else b"-1")
    length = scope.ask(b"LLEN", target)
    scope.attempt.flush()
    if item() in _NULLS or (is_error(item()) and scope.has_waited):
        return scope.found_nothing(rehearsal)
    if is_error(item()) or is_error(length()):
        return item if is_error(item()) else length
    scope.ask(b"LPUSH" if to_left else b"RPUSH", target, item().partition(b"\n")[2][:-2])
    scope.ask(b"LPOP" if from_left else b"RPOP", source)
    return item


def move_member(scope: Scope, command: Command, args: list[bytes]) -> Answer:
    source, target, member = args[1:]
    scope.admit(args, [source, target])
    size = scope.ask(b"SCARD", source)
    deadline = scope.ask(b"PEXPIRETIMEMEMBER", source, member)
    is_there = scope.ask(b"SISMEMBER", target, member)
    scope.attempt.flush()
    if size() == _ZERO or is_error(size()):
        return size
    if is_error(is_there()):
        return is_there
    when = int(deadline()[1:])
    if when < -1:
        return ready(_ZERO)
    scope.ask(b"SADD", target, member)
    if when > 0 and is_there() == _ZERO:
        scope.ask(b"PEXPIREMEMBERAT", target, member, b"%d" % when)
    return scope.ask(b"SREM", source, member)


def read_streams(scope: Scope, command: Command, args: list[bytes]) -> Answer:
    """XREAD and XREADGROUP. Each stream is tried first, as one error must leave all unread."""
    keys = command.keys(args)
    options, ids = args[: -2 * len(keys)], args[-len(keys) :]
    scope.admit(args, keys)

    def on_each(action: Action, traits: int) -> list[Pending]:
        return [
            scope.attempt.share_of(key).add(scope.step(action, [*options, key, at], traits), [key])
            for key, at in zip(keys, ids, strict=True)
        ]

    parts = on_each(Action.TRY, messages.MAY_BLOCK if scope.may_block else 0)
    scope.attempt.flush()
    tried = [part.outcome for part in parts]
    if error := next((each.reply for each in tried if is_error(each.reply)), b""):
        return ready(error)
    if all(each.again for each in tried):
        again = (*options, *keys, *(each.again[-1] for each in tried))
        scope.blocked = Outcome(again=again, patience=tried[0].patience)
    if command.flags & WRITE and not (scope.blocked and scope.has_waited):
        parts = on_each(Action.RUN, 0)
    resp3 = scope.client.reply.resp3
    return lambda: _merged_streams([part() for part in parts], resp3)


def _merged_streams(replies: list[bytes], resp3: bool) -> bytes:
    found = [split_array(reply)[1] for reply in replies if reply and reply not in _NULLS]
    if not found:
        return b"_\r\n" if resp3 else b"*-1\r\n"
    return b"%b%d\r\n%b" % (b"%" if resp3 else b"*", len(found), b"".join(found))


def _on_each_shard(scope: Scope, command: Command, args: list[bytes]) -> Answer:
    """For a command whose parts all give the same reply."""
    by_share: dict[Share, list[int]] = {}
    for at in command.key_positions(args):
        by_share.setdefault(scope.attempt.share_of(args[at]), []).append(at)
    parts = [
        scope.send(share, _narrowed(command, args, chosen), [args[at] for at in chosen])
        for share, chosen in by_share.items()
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
