"""Lists: adding, reading, searching and editing."""

from typing import Final

from mypy_extensions import i64

from slotwise.node.commands.arguments import as_count, as_int, as_int_between, syntax_error
from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.pops import is_first_of
from slotwise.node.handlers.ranges import index_range
from slotwise.node.store.item_list import ItemList
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MAX

family: Final = Family("list")

_PUSH: Final = "write denyoom fast"
_INSERTS: Final = [Keys("RW insert")]
_READS: Final = [Keys("RO access")]
_DELETES: Final = [Keys("RW delete")]
# About this many items are unpacked at a time, however many a command covers.
_WINDOW: Final = 4096


@family.command("lpush key element ...", -3, _PUSH, _INSERTS, summary="Add to a list's head.")
def lpush(client: Client, args: list[bytes]) -> None:
    _push(client, args, True, True)


@family.command("rpush key element ...", -3, _PUSH, _INSERTS, summary="Add to a list's tail.")
def rpush(client: Client, args: list[bytes]) -> None:
    _push(client, args, False, True)


@family.command(
    "lpushx key element ...", -3, _PUSH, _INSERTS, summary="Add to the head of a list that exists."
)
def lpushx(client: Client, args: list[bytes]) -> None:
    _push(client, args, True, False)


@family.command(
    "rpushx key element ...", -3, _PUSH, _INSERTS, summary="Add to the tail of a list that exists."
)
def rpushx(client: Client, args: list[bytes]) -> None:
    _push(client, args, False, False)


@family.command("llen key", 2, "readonly fast", [Keys("RO")], summary="Count a list's items.")
def llen(client: Client, args: list[bytes]) -> None:
    items = client.db.find(args[1], ItemList)
    client.reply.integer(0 if items is None else items.length())


@family.command("lindex key index", 3, "readonly", _READS, summary="Read one item of a list.")
def lindex(client: Client, args: list[bytes]) -> None:
    items = client.db.find(args[1], ItemList)
    if items is None or (index := _as_index(args[2], items)) < 0:
        client.reply.null()
    else:
        client.reply.bulk(items.at(index))


@family.command("lrange key start end", 4, "readonly", _READS, summary="Read a range of a list.")
def lrange(client: Client, args: list[bytes]) -> None:
    first, last = as_int(args[2]), as_int(args[3])
    items = client.db.find(args[1], ItemList)
    reply = client.reply
    if items is None:
        reply.array(0)
        return
    start, stop = index_range(first, last, items.length())
    reply.array(stop - start)
    while start < stop:
        for item in items.between(start, min(start + _WINDOW, stop)):
            reply.bulk(item)
        start += _WINDOW


@family.command(
    "lpos key element [RANK integer] [COUNT count] [MAXLEN count]",
    -3,
    "readonly",
    _READS,
    summary="Find where a list holds an item.",
)
def lpos(client: Client, args: list[bytes]) -> None:
    rank, count, reach = _read_search(args)
    items = client.db.find(args[1], ItemList)
    found: list[int] = []
    if items is not None:
        wanted = 0 if count == 0 else abs(rank) - 1 + max(count, 1)
        found = _search(items, args[2], rank > 0, wanted, reach)
        found = found[min(abs(rank) - 1, len(found)) :]
    if count >= 0:
        client.reply.value(found)
    else:
        client.reply.value(found[0] if len(found) > 0 else None)


@family.command(
    "lset key index element",
    4,
    "write denyoom",
    [Keys("RW update")],
    summary="Replace one item of a list.",
)
def lset(client: Client, args: list[bytes]) -> None:
    items = client.db.find(args[1], ItemList)
    if items is None:
        raise CommandError("ERR no such key")
    index = _as_index(args[2], items)
    if index < 0:
        raise CommandError("ERR index out of range")
    items.splice(index, index + 1, [args[3]])
    client.db.edited(args[1], items, b"lset")
    client.reply.ok()


@family.command(
    "linsert key <BEFORE | AFTER> element element",
    5,
    "write denyoom",
    _INSERTS,
    summary="Add an item next to another.",
)
def linsert(client: Client, args: list[bytes]) -> None:
    before = is_first_of(args[2], b"before", b"after")
    items = client.db.find(args[1], ItemList)
    if items is None:
        client.reply.integer(0)
        return
    found = _search(items, args[3], True, 1, 0)
    if len(found) == 0:
        client.reply.integer(-1)
        return
    index = found[0] if before else found[0] + 1
    items.splice(index, index, [args[4]])
    client.db.edited(args[1], items, b"linsert")
    client.reply.integer(items.length())


@family.command(
    "lrem key integer element",
    4,
    "write",
    _DELETES,
    summary="Remove the first, the last or all copies of an item.",
)
def lrem(client: Client, args: list[bytes]) -> None:
    count = as_int_between(args[2], -INT64_MAX, INT64_MAX)
    items = client.db.find(args[1], ItemList)
    if items is None:
        client.reply.integer(0)
        return
    found = _search(items, args[3], count >= 0, abs(count), 0)
    if len(found) > 0:
        _remove_at(items, args[3], found if count >= 0 else found[::-1])
        client.db.edited(args[1], items, b"lrem")
    client.reply.integer(len(found))


@family.command("ltrim key start end", 4, "write", _DELETES, summary="Keep only a range of a list.")
def ltrim(client: Client, args: list[bytes]) -> None:
    first, last = as_int(args[2]), as_int(args[3])
    items = client.db.find(args[1], ItemList)
    if items is not None:
        start, stop = index_range(first, last, items.length())
        if stop < items.length():
            items.splice(stop, items.length(), [])
        if start > 0:
            items.splice(0, start, [])
        client.db.edited(args[1], items, b"ltrim")
    client.reply.ok()


def _push(client: Client, args: list[bytes], left: bool, creates: bool) -> None:
    db, key = client.db, args[1]
    items = db.find(key, ItemList)
    if items is None:
        if not creates:
            client.reply.integer(0)
            return
        items = ItemList(args[:1:-1] if left else args[2:])
        db.put(key, items)
    else:
        for position in range(2, len(args)):
            items.push(args[position], left)
    db.edited(key, items, b"lpush" if left else b"rpush")
    client.reply.integer(items.length())


def _as_index(arg: bytes, items: ItemList) -> i64:
    """Negative if it is out of range."""
    index: i64 = as_int(arg)
    if index < 0:
        return index + items.length()
    return index if index < items.length() else -1


def _read_search(args: list[bytes]) -> tuple[int, int, int]:
    """LPOS's RANK, COUNT (-1 if absent) and MAXLEN."""
    rank, count, reach = 1, -1, 0
    for position in range(3, len(args), 2):
        option = args[position].lower() if position + 1 < len(args) else b""
        if option == b"rank":
            rank = as_int_between(args[position + 1], -INT64_MAX, INT64_MAX)
            if rank == 0:
                raise CommandError(
                    "ERR RANK can't be zero: use 1 to start from the first match, 2 from the "
                    "second ... or use negative to start from the end of the list"
                )
        elif option == b"count":
            count = as_count(args[position + 1], "ERR COUNT can't be negative")
        elif option == b"maxlen":
            reach = as_count(args[position + 1], "ERR MAXLEN can't be negative")
        else:
            raise syntax_error()
    return rank, count, reach


def _search(items: ItemList, item: bytes, forward: bool, wanted: int, reach: int) -> list[int]:
    """The first `wanted` indexes of `item` within `reach` of one end. 0 lifts either limit."""
    found: list[int] = []
    length = items.length()
    steps: i64 = reach if 0 < reach < int(length) else length
    done: i64 = 0
    while done < steps and not 0 < wanted <= len(found):
        # Ever longer strides, so that a match near the end is found at little cost.
        stop = min(2 * done + 8, steps)
        if forward:
            found += items.indexes_of(item, done, stop)
        else:
            found += items.indexes_of(item, length - stop, length - done)[::-1]
        done = stop
    return found[:wanted] if 0 < wanted < len(found) else found


def _remove_at(items: ItemList, unwanted: bytes, indexes: list[int]) -> None:
    """`indexes` ascend, and include every copy of `unwanted` between the first and the last."""
    position: i64 = len(indexes) - 1
    while position >= 0:
        stop = indexes[position] + 1
        while position > 0 and stop - indexes[position - 1] <= _WINDOW:
            position -= 1
        start = indexes[position]
        items.splice(start, stop, [item for item in items.between(start, stop) if item != unwanted])
        position -= 1
