"""Lists: taking items from their ends, at once or when one arrives."""

from typing import Final

from mypy_extensions import i64

from slotwise.node.commands.arguments import as_block_deadline, as_count
from slotwise.node.commands.keyspec import CountedKeys, Keys
from slotwise.node.commands.routing import Span
from slotwise.node.commands.table import Family, wrong_arity
from slotwise.node.engine.client import Client
from slotwise.node.handlers.pops import MultiPop, first_present, is_first_of, wait_for
from slotwise.node.store.item_list import ItemList
from slotwise.node.wire.numbers import format_int

family: Final = Family("list")

_TAKES: Final = "RW access delete"
_MOVES: Final = [Keys(_TAKES), Keys("RW insert", 2)]
_END: Final = "<LEFT | RIGHT>"


@family.command(
    "lpop key [count]", -2, "write fast", [Keys(_TAKES)], summary="Take from a list's head."
)
def lpop(client: Client, args: list[bytes]) -> None:
    _pop(client, args, True)


@family.command(
    "rpop key [count]", -2, "write fast", [Keys(_TAKES)], summary="Take from a list's tail."
)
def rpop(client: Client, args: list[bytes]) -> None:
    _pop(client, args, False)


@family.command(
    "blpop key ... timeout",
    -3,
    "write blocking",
    [Keys(_TAKES, 1, -2)],
    summary="Take the head of the first list that has one, or wait for one.",
    span=Span.POP_FIRST,
)
def blpop(client: Client, args: list[bytes]) -> None:
    _pop_or_wait(client, args, True)


@family.command(
    "brpop key ... timeout",
    -3,
    "write blocking",
    [Keys(_TAKES, 1, -2)],
    summary="Take the tail of the first list that has one, or wait for one.",
    span=Span.POP_FIRST,
)
def brpop(client: Client, args: list[bytes]) -> None:
    _pop_or_wait(client, args, False)


@family.command(
    f"lmpop numkeys key ... {_END} [COUNT count]",
    -4,
    "write",
    [CountedKeys(_TAKES, 1)],
    summary="Take items from the first list that has any.",
    span=Span.POP_FIRST,
)
def lmpop(client: Client, args: list[bytes]) -> None:
    if not _pop_first(client, MultiPop(args, 1, b"left", b"right")):
        client.reply.null_array()


@family.command(
    f"blmpop timeout numkeys key ... {_END} [COUNT count]",
    -5,
    "write blocking",
    [CountedKeys(_TAKES, 2)],
    summary="Take items from the first list that has any, or wait for some.",
    span=Span.POP_FIRST,
)
def blmpop(client: Client, args: list[bytes]) -> None:
    request = MultiPop(args, 2, b"left", b"right")
    deadline = as_block_deadline(args[1], client.db.space.now)
    if not _pop_first(client, request):
        wait_for(client, request.keys, ItemList, deadline, args)


@family.command(
    f"lmove key key {_END} {_END}",
    5,
    "write denyoom",
    _MOVES,
    summary="Move an item from an end of one list to an end of another.",
    span=Span.MOVE_ITEM,
)
def lmove(client: Client, args: list[bytes]) -> None:
    client.reply.bulk_or_null(_move(client, args, _is_left(args[3]), _is_left(args[4])))


@family.command(
    "rpoplpush key key",
    3,
    "write denyoom",
    _MOVES,
    summary="Move the tail of one list to the head of another.",
    span=Span.MOVE_ITEM,
)
def rpoplpush(client: Client, args: list[bytes]) -> None:
    client.reply.bulk_or_null(_move(client, args, False, True))


@family.command(
    f"blmove key key {_END} {_END} timeout",
    6,
    "write denyoom blocking",
    _MOVES,
    summary="Move an item from an end of one list to an end of another, or wait for one.",
    span=Span.MOVE_ITEM,
)
def blmove(client: Client, args: list[bytes]) -> None:
    _move_or_wait(client, args, _is_left(args[3]), _is_left(args[4]), b"LMOVE")


@family.command(
    "brpoplpush key key timeout",
    4,
    "write denyoom blocking",
    _MOVES,
    summary="Move the tail of one list to the head of another, or wait for one.",
    span=Span.MOVE_ITEM,
)
def brpoplpush(client: Client, args: list[bytes]) -> None:
    _move_or_wait(client, args, False, True, b"RPOPLPUSH")


def _pop(client: Client, args: list[bytes], left: bool) -> None:
    if len(args) > 3:
        raise wrong_arity("lpop" if left else "rpop")
    counted = len(args) == 3
    count = as_count(args[2]) if counted else 1
    items = client.db.find(args[1], ItemList)
    if items is not None:
        taken: i64 = min(count, int(items.length()))
        if counted:
            client.reply.array(taken)
        _take(client, args[1], items, left, taken)
    elif counted:
        client.reply.null_array()
    else:
        client.reply.null()


def _pop_or_wait(client: Client, args: list[bytes], left: bool) -> None:
    deadline = as_block_deadline(args[-1], client.db.space.now)
    keys = args[1:-1]
    key, items = first_present(client.db, keys, ItemList)
    if items is None:
        wait_for(client, keys, ItemList, deadline, args)
        return
    client.reply.array(2)
    client.reply.bulk(key)
    _take(client, key, items, left, 1)
    client.log([b"LPOP" if left else b"RPOP", key])


def _pop_first(client: Client, request: MultiPop) -> bool:
    key, items = first_present(client.db, request.keys, ItemList)
    if items is None:
        return False
    count = min(request.count, int(items.length()))
    client.reply.array(2)
    client.reply.bulk(key)
    client.reply.array(count)
    _take(client, key, items, request.from_front, count)
    client.log([b"LPOP" if request.from_front else b"RPOP", key, format_int(count)])
    return True


def _take(client: Client, key: bytes, items: ItemList, left: bool, count: i64) -> None:
    for _item in range(count):
        client.reply.bulk(items.pop(left))
    if count > 0:
        client.db.edited(key, items, b"lpop" if left else b"rpop")


def _move(client: Client, args: list[bytes], from_left: bool, to_left: bool) -> bytes | None:
    db = client.db
    source = db.find(args[1], ItemList)
    if source is None:
        return None
    target = db.find(args[2], ItemList)
    item = source.pop(from_left)
    if target is None:
        target = ItemList([item])
        db.put(args[2], target)
    else:
        target.push(item, to_left)
    db.edited(args[2], target, b"lpush" if to_left else b"rpush")
    db.edited(args[1], source, b"lpop" if from_left else b"rpop")
    db.space.changes -= 1  # INFO and the save rules count a move as one change.
    return item


def _move_or_wait(
    client: Client, args: list[bytes], from_left: bool, to_left: bool, logged_as: bytes
) -> None:
    deadline = as_block_deadline(args[-1], client.db.space.now)
    item = _move(client, args, from_left, to_left)
    if item is not None:
        client.reply.bulk(item)
        client.log([logged_as] + args[1:-1])
    elif client.may_block:
        wait_for(client, [args[1]], ItemList, deadline, args)
    else:
        client.reply.null()


def _is_left(arg: bytes) -> bool:
    return is_first_of(arg, b"left", b"right")
