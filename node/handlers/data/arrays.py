"""Arrays: setting, deleting and reading by index, and the cursor that makes one a log or a ring."""

import re
from typing import Final

from slotwise.node.commands.arguments import as_int, syntax_error
from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.table import Family, wrong_arity
from slotwise.node.engine.client import Client
from slotwise.node.store.sparse_array import MAX_INDEX, SparseArray
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import fits_int64, format_int, parse_int
from slotwise.node.wire.reply import Reply

family: Final = Family("array")

READS: Final = [Keys("RO access")]
_UPDATES: Final = [Keys("RW update")]
_DELETES: Final = [Keys("RW delete")]
_SET: Final = "write denyoom fast"
_GET: Final = "readonly fast"
_LONGEST_RANGE: Final = 1_000_000
# Redis reads an index with C's strtoull, unless it is a plain signed integer.
_UNSIGNED: Final = re.compile(rb"\s*+([+-]?)(?=\d)0*+(\d{0,20})(?:\x00.*)?", re.DOTALL)
# What a missing key reads as. Nothing is added to it.
_EMPTY: Final = SparseArray()


def as_index(arg: bytes, highest: int = MAX_INDEX) -> int:
    index = parse_int(arg)
    if index is not None and index >= 0:
        return index
    if index is None and (match := _UNSIGNED.fullmatch(arg)):
        index = int(match.group(2) or b"0")
        if match.group(1) == b"-" and 0 < index <= MAX_INDEX + 1:
            index = MAX_INDEX + 2 - index
    if index is None or not 0 <= index <= highest:
        raise CommandError("ERR invalid array index")
    return index


def as_limit(arg: bytes) -> int:
    limit = as_int(arg)
    if limit <= 0:
        raise CommandError("ERR LIMIT must be positive")
    return limit


def array_at(client: Client, key: bytes) -> SparseArray:
    """To read or delete from. It is empty if the key is missing."""
    array = client.db.find(key, SparseArray)
    return _EMPTY if array is None else array


def write_index(reply: Reply, index: int) -> None:
    """Past the largest integer it is a big number, which RESP2 gives as a string."""
    if fits_int64(index):
        reply.integer(index)
    elif reply.resp3:
        reply.raw(b"(" + format_int(index) + b"\r\n")
    else:
        reply.bulk(format_int(index))


def write_entries(reply: Reply, indexes: list[int], values: list[bytes]) -> None:
    reply.array(len(indexes))
    for position in range(len(indexes)):
        reply.array(2)
        write_index(reply, indexes[position])
        reply.bulk(values[position])


@family.command(
    "arset key index value ...", -4, _SET, _UPDATES, summary="Set values from an index on."
)
def arset(client: Client, args: list[bytes]) -> None:
    start, values = as_index(args[2]), args[3:]
    if start + len(values) - 1 > MAX_INDEX:
        raise CommandError("ERR array index overflow")
    array = _open(client, args[1])
    before = array.length()
    array.set_run(start, values)
    client.db.edited(args[1], array, b"arset")
    client.reply.integer(array.length() - before)


@family.command(
    "armset key <index value> ...", -4, _SET, _UPDATES, summary="Set values at several indexes."
)
def armset(client: Client, args: list[bytes]) -> None:
    if len(args) % 2:
        raise wrong_arity("armset")
    indexes = [as_index(arg) for arg in args[2::2]]
    array = _open(client, args[1])
    before = array.length()
    for position in range(len(indexes)):
        array.set(indexes[position], args[3 + 2 * position])
    client.db.edited(args[1], array, b"armset")
    client.reply.integer(array.length() - before)


@family.command(
    "ardel key index ...", -3, "write fast", _DELETES, summary="Delete the values at indexes."
)
def ardel(client: Client, args: list[bytes]) -> None:
    starts: list[int] = []
    ends: list[int] = []
    # Each removal rewrites a block, so neighbours go together.
    for index in sorted([as_index(arg) for arg in args[2:]]):
        if len(ends) > 0 and index <= ends[-1] + 1:
            ends[-1] = index
        else:
            starts.append(index)
            ends.append(index)
    _delete(client, args[1], starts, ends, b"ardel")


@family.command(
    "ardelrange key <start end> ...",
    -4,
    "write",
    _DELETES,
    summary="Delete the values in ranges of indexes.",
)
def ardelrange(client: Client, args: list[bytes]) -> None:
    if len(args) % 2:
        raise wrong_arity("ardelrange")
    indexes = [as_index(arg) for arg in args[2:]]
    _delete(client, args[1], indexes[::2], indexes[1::2], b"ardelrange")


@family.command("arget key index", 3, _GET, READS, summary="The value at an index.")
def arget(client: Client, args: list[bytes]) -> None:
    array = array_at(client, args[1])
    client.reply.bulk_or_null(array.get(as_index(args[2])))


@family.command("armget key index ...", -3, _GET, READS, summary="The values at several indexes.")
def armget(client: Client, args: list[bytes]) -> None:
    array = array_at(client, args[1])
    _write_values(client.reply, [array.get(as_index(arg)) for arg in args[2:]], False)


@family.command(
    "argetrange key start end",
    4,
    "readonly",
    READS,
    summary="The value, or null, at each index of a range of up to a million.",
)
def argetrange(client: Client, args: list[bytes]) -> None:
    start, end = as_index(args[2]), as_index(args[3])
    array = array_at(client, args[1])
    if abs(end - start) >= _LONGEST_RANGE:
        raise CommandError(f"ERR range exceeds maximum of {_LONGEST_RANGE} items")
    _write_values(client.reply, array.between(min(start, end), max(start, end)), start > end)


@family.command(
    "arscan key start end [LIMIT count]",
    -4,
    "readonly",
    READS,
    summary="The indexes in a range that hold a value, with their values.",
)
def arscan(client: Client, args: list[bytes]) -> None:
    start, end = as_index(args[2]), as_index(args[3])
    if len(args) != 4 and len(args) != 6:
        raise wrong_arity("arscan")
    if len(args) == 6 and args[4].lower() != b"limit":
        raise syntax_error()
    limit = as_limit(args[5]) if len(args) == 6 else MAX_INDEX
    indexes: list[int] = []
    values: list[bytes] = []
    for more_indexes, more_values in array_at(client, args[1]).scan(start, end):
        indexes += more_indexes
        values += more_values
        if len(indexes) >= limit:
            indexes = indexes[:limit]
            break
    write_entries(client.reply, indexes, values)


@family.command("arlen key", 2, _GET, READS, summary="An array's highest index plus one.")
def arlen(client: Client, args: list[bytes]) -> None:
    write_index(client.reply, array_at(client, args[1]).span())


@family.command("arcount key", 2, _GET, READS, summary="How many values an array holds.")
def arcount(client: Client, args: list[bytes]) -> None:
    client.reply.integer(array_at(client, args[1]).length())


@family.command(
    "arinsert key value ...", -3, _SET, _UPDATES, summary="Set values at the cursor, and move it."
)
def arinsert(client: Client, args: list[bytes]) -> None:
    array, values = _open(client, args[1]), args[2:]
    last = array.cursor + len(values) - 1
    if last > MAX_INDEX:
        raise CommandError("ERR insert index overflow")
    array.set_run(array.cursor, values)
    array.seek(last + 1)
    client.db.edited(args[1], array, b"arinsert")
    write_index(client.reply, last)


@family.command(
    "arring key size value ...",
    -4,
    "write denyoom",
    _UPDATES,
    summary="ARINSERT into a ring of this size. A new size keeps the latest values.",
)
def arring(client: Client, args: list[bytes]) -> None:
    size = as_int(args[2], "ERR invalid size")
    if size <= 0:
        raise CommandError("ERR size must be positive")
    array = _open(client, args[1])
    span = array.span()
    if size < span or 0 < array.cursor < span < size:
        _unwrap(array, min(size, span))
    cursor, position = array.cursor, 3
    while position < len(args):
        cursor %= size
        run = args[position : min(position + size - cursor, len(args))]
        array.set_run(cursor, run)
        cursor += len(run)
        position += len(run)
    array.seek(cursor)
    client.db.edited(args[1], array, b"arring")
    client.reply.integer(cursor - 1)


@family.command("arnext key", 2, _GET, READS, summary="The index at which ARINSERT writes next.")
def arnext(client: Client, args: list[bytes]) -> None:
    cursor = array_at(client, args[1]).cursor
    if cursor > MAX_INDEX:
        client.reply.null()
    else:
        write_index(client.reply, cursor)


@family.command("arseek key index", 3, "write fast", _UPDATES, summary="Move an array's cursor.")
def arseek(client: Client, args: list[bytes]) -> None:
    cursor = as_index(args[2], MAX_INDEX + 1)
    array = client.db.find(args[1], SparseArray)
    if array is not None:
        array.seek(cursor)
        client.db.edited(args[1], array, b"arseek")
    client.reply.flag(array is not None)


@family.command(
    "arlastitems key count [REV]",
    -3,
    "readonly",
    READS,
    summary="What the indexes before the cursor hold, wrapping around as a ring does.",
)
def arlastitems(client: Client, args: list[bytes]) -> None:
    count = as_int(args[2], "ERR invalid COUNT")
    values: list[bytes | None] = []
    if count > 0:
        if len(args) > 4:
            raise wrong_arity("arlastitems")
        if len(args) == 4 and args[3].lower() != b"rev":
            raise syntax_error()
        array = array_at(client, args[1])
        values = _before(array, array.cursor or array.span(), min(count, int(array.length())))
    _write_values(client.reply, values, len(args) == 4)


def _open(client: Client, key: bytes) -> SparseArray:
    array = client.db.find(key, SparseArray)
    if array is None:
        array = SparseArray()
        client.db.put(key, array)
    return array


def _delete(client: Client, key: bytes, starts: list[int], ends: list[int], event: bytes) -> None:
    array = array_at(client, key)
    before = array.length()
    for position in range(len(starts)):
        start, end = starts[position], ends[position]
        array.remove(min(start, end), max(start, end))
    if array.length() < before:
        client.db.edited(key, array, event)
    client.reply.integer(before - array.length())


def _before(array: SparseArray, stop: int, count: int) -> list[bytes | None]:
    """What the `count` indexes before `stop` hold. Before index 0 comes the highest."""
    if count <= stop:
        return array.between(stop - count, stop - 1) if count > 0 else []
    return _before(array, array.span(), count - stop) + _before(array, stop, stop)


def _unwrap(array: SparseArray, size: int) -> None:
    """Keep only a ring's latest values, back to the first gap, with the oldest at index 0."""
    stop = (array.cursor - 1) % array.span() + 1
    kept: list[bytes] = []
    for value in reversed(_before(array, stop, min(size, int(array.length())))):
        if value is None:
            break
        kept.append(value)
    kept.reverse()
    array.remove(0, MAX_INDEX)
    array.set_run(0, kept)
    array.seek(len(kept))


def _write_values(reply: Reply, values: list[bytes | None], backwards: bool) -> None:
    if backwards:
        values.reverse()
    reply.array(len(values))
    for value in values:
        reply.bulk_or_null(value)
