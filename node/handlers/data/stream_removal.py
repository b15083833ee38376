"""Removing a stream's entries, by trimming or by id.

A policy says what becomes of the groups' pending entries. KEEPREF leaves them, DELREF removes them
with the entry, and ACKED removes only entries that every group has read and acknowledged.
"""

from typing import Final

from slotwise.node.commands.arguments import as_int, as_int_between, syntax_error
from slotwise.node.commands.keyspec import Keys
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.handlers.data.stream_forms import as_id, family, misuse
from slotwise.node.store import events
from slotwise.node.store.stream import Stream
from slotwise.node.store.stream_block import MAX_ID, format_id
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MAX, format_int

POLICY_SYNTAX: Final = "[KEEPREF | DELREF | ACKED]"
TRIM_SYNTAX: Final = "<MAXLEN [= | ~] count | MINID [= | ~] id> [LIMIT count]"

_POLICIES: Final = (b"keepref", b"delref", b"acked")
_PAST_ALL: Final = 2**128
_DELETE: Final = [Keys("RW delete")]
# What XDELEX and XACKDEL answer for each id.
_ABSENT: Final = -1
_DELETED: Final = 1
_STILL_NEEDED: Final = 2


class Trim:
    """The options of XTRIM, which XADD has too."""

    def __init__(self) -> None:
        self.is_wanted = False
        self._keep = 0
        self._below = _PAST_ALL
        self._roughly = False
        self._limit = -1
        self._policy = b""

    def read(self, option: bytes, args: list[bytes], position: int) -> int:
        """Returns how many arguments the option has; 0 if it is none of these."""
        if option in _POLICIES and len(self._policy) == 0:
            self._policy = option
            return 1
        if position + 1 == len(args):
            return 0
        if option == b"limit":
            self._limit = _as_size(args[position + 1], "LIMIT")
            return 2
        if option != b"maxlen" and option != b"minid":
            return 0
        if self.is_wanted:
            raise misuse("MAXLEN and MINID options at the same time are not compatible")
        self.is_wanted = True
        sign = args[position + 1]
        signed = position + 2 < len(args) and (sign == b"~" or sign == b"=")
        self._roughly = signed and sign == b"~"
        threshold = args[position + 2] if signed else sign
        if option == b"maxlen":
            self._keep = _as_size(threshold, "MAXLEN")
        else:
            self._below = as_id(threshold)
        return 3 if signed else 2

    def check(self, is_required: bool) -> None:
        if self._limit > 0 and not self.is_wanted:
            raise misuse("LIMIT cannot be used without specifying a trimming strategy")
        if is_required and not self.is_wanted:
            raise misuse("XTRIM must be called with a trimming strategy")
        if self._limit >= 0 and not self._roughly:
            raise misuse("LIMIT cannot be used without the special ~ option")

    def apply(self, client: Client, stream: Stream) -> list[bytes]:
        """Returns the options that repeat it exactly, since another copy's blocks may end
        elsewhere. There are none if nothing went."""
        limit = self._limit
        if limit < 0 and self._roughly:
            limit = min(100 * int(node_of(client).block_limits.entries) or 10_000, 1_000_000)
        limit = limit if limit > 0 else INT64_MAX
        if self._policy != b"delref" and self._policy != b"acked":
            removed = stream.trim(self._keep, self._below, self._roughly, limit)
            return [b"MAXLEN", format_int(stream.count)] if removed > 0 else []
        ids = self._removable(stream, limit)
        if len(ids) == 0:
            return []
        stream.trim_ids(ids)
        if self._policy == b"delref":
            for entry_id in ids:
                stream.drop_references(entry_id)
        bound = [b"MINID", format_id(ids[-1] + 1)] if ids[-1] < MAX_ID else [b"MAXLEN", b"0"]
        return bound + [self._policy.upper()]

    def _removable(self, stream: Stream, limit: int) -> list[int]:
        """As in Redis, `~` then only sets a limit, and the search ends with the first block that
        could not go whole."""
        spares = self._policy == b"acked"
        below = min(self._below, stream.read_by_all() + 1) if spares else self._below
        excess = int(stream.count) - self._keep
        ids: list[int] = []
        for block in stream.blocks:
            size = len(ids) + int(block.count)
            if size > limit or len(ids) >= excess:
                break
            for entry_id in block.ids():
                if entry_id >= below or len(ids) == excess:
                    return ids
                if not (spares and stream.is_needed(entry_id)):
                    ids.append(entry_id)
            if size > excess:
                break
        return ids


@family.command(
    f"xtrim key {TRIM_SYNTAX} {POLICY_SYNTAX}",
    -4,
    "write nondeterministic_output",
    _DELETE,
    summary="Remove a stream's oldest entries.",
)
def xtrim(client: Client, args: list[bytes]) -> None:
    db, key, trim = client.db, args[1], Trim()
    position = 2
    while position < len(args):
        taken = trim.read(args[position].lower(), args, position)
        if taken == 0:
            raise syntax_error()
        position += taken
    trim.check(True)
    stream = db.find(key, Stream)
    if stream is None:
        client.reply.integer(0)
        return
    before = stream.count
    exact = trim.apply(client, stream)
    if len(exact) > 0:
        db.changed(key, events.STREAM, b"xtrim")
        client.log([b"XTRIM", key] + exact)
    client.reply.integer(before - stream.count)


@family.command("xdel key id ...", -3, "write fast", _DELETE, summary="Remove stream entries.")
def xdel(client: Client, args: list[bytes]) -> None:
    stream = client.db.find(args[1], Stream)
    removed = 0
    if stream is not None:
        for entry_id in [as_id(arg) for arg in args[2:]]:
            removed += stream.delete(entry_id)
    if removed > 0:
        client.db.changed(args[1], events.STREAM, b"xdel")
    client.reply.integer(removed)


@family.command(
    f"xdelex key {POLICY_SYNTAX} IDS numids id ...",
    -5,
    "write fast",
    _DELETE,
    summary="Remove stream entries, with a policy for those that groups still need.",
)
def xdelex(client: Client, args: list[bytes]) -> None:
    stream = client.db.find(args[1], Stream)
    policy, words = _policy_and_ids(args, 2)
    if stream is None:
        client.reply.value([_ABSENT] * len(words))
        return
    ids, before = [as_id(word) for word in words], stream.count
    client.reply.array(len(ids))
    for entry_id in ids:
        client.reply.integer(_delete(client, stream, entry_id, policy))
    if stream.count < before:
        client.db.changed(args[1], events.STREAM, b"xdel")


@family.command(
    f"xackdel key group {POLICY_SYNTAX} IDS numids id ...",
    -6,
    "write fast",
    [Keys("RW update delete")],
    summary="Acknowledge pending entries, and remove them from the stream.",
)
def xackdel(client: Client, args: list[bytes]) -> None:
    stream = client.db.find(args[1], Stream)
    policy, words = _policy_and_ids(args, 3)
    group = None if stream is None else stream.groups.get(args[2])
    if stream is None or group is None:
        client.reply.value([_ABSENT] * len(words))
        return
    ids, before = [as_id(word) for word in words], stream.count
    client.reply.array(len(ids))
    for entry_id in ids:
        outcome = _ABSENT
        if stream.acknowledge(group, entry_id):
            client.db.space.changes += 1
            outcome = max(_DELETED, _delete(client, stream, entry_id, policy))
        client.reply.integer(outcome)
    if stream.count < before:
        client.db.changed(args[1], events.STREAM, b"xdel")


def _delete(client: Client, stream: Stream, entry_id: int, policy: bytes) -> int:
    if policy == b"acked" and stream.is_needed(entry_id):
        return _STILL_NEEDED
    if policy == b"delref" and stream.drop_references(entry_id):
        client.db.space.changes += 1
    return _DELETED if stream.delete(entry_id) else _ABSENT


def _policy_and_ids(args: list[bytes], position: int) -> tuple[bytes, list[bytes]]:
    policy = b""
    words: list[bytes] = []
    while position < len(args):
        option = args[position].lower()
        position += 1
        if option in _POLICIES and len(policy) == 0:
            policy = option
        elif option == b"ids" and position < len(args):
            error = "ERR Number of IDs must be a positive integer"
            end = position + 1 + as_int_between(args[position], 1, INT64_MAX, error)
            if end > len(args):
                raise CommandError("ERR The `numids` parameter must match the number of arguments")
            words, position = args[position + 1 : end], end
        else:
            raise syntax_error()
    if len(words) == 0:
        raise CommandError("ERR IDS option is required")
    return policy, words


def _as_size(arg: bytes, option: str) -> int:
    size = as_int(arg)
    if size < 0:
        raise CommandError(f"ERR The {option} argument must be >= 0.")
    return size
