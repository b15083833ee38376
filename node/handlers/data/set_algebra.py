"""Intersections, unions and differences of sets. Their results have no member expiry."""

from collections.abc import Callable
from typing import Final

from slotwise.node.commands.arguments import as_count, as_int_between, syntax_error
from slotwise.node.commands.keyspec import CountedKeys, Keys
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.sets import reply_with_set, set_or_empty
from slotwise.node.store.collection import ORDERED_LIMIT
from slotwise.node.store.set import Set
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MAX, parse_int

family: Final = Family("set")


def _operands(client: Client, keys: list[bytes]) -> list[Set]:
    return [set_or_empty(client.db, key) for key in keys]


def _intersection(sets: list[Set]) -> list[bytes]:
    smallest = sets[0]
    for other in sets:
        if other.length() < smallest.length():
            smallest = other
    names = smallest.names()
    for other in sets:
        if other is not smallest:
            members = other.members
            names = [name for name in names if name in members]
    return names


def _union(sets: list[Set]) -> list[bytes]:
    found: dict[bytes, None] = {}
    for each in sets:
        for name in each.names():
            found[name] = None
    return _as_if_added(list(found))


def _difference(sets: list[Set]) -> list[bytes]:
    names = sets[0].names()
    # The members of sets that are too small to be worth a pass over `names` each.
    excluded: dict[bytes, None] = {}
    for other in sets[1:]:
        if 2 * other.length() < len(names):
            for name in other.members:
                excluded[name] = None
        else:
            names = [name for name in names if not other.has(name)]
    if len(excluded) > 0:
        names = [name for name in names if name not in excluded]
    return _as_if_added(names)


def _length(members: Set) -> int:
    return members.length()


def _as_if_added(names: list[bytes]) -> list[bytes]:
    """The order that a small set has after these members are added one by one."""
    if not 0 < len(names) <= ORDERED_LIMIT or parse_int(names[0]) is None:
        return names
    result = Set(())
    for name in names:
        result.add(name)
    return result.names()


def _declare(name: str, combine: Callable[[list[Set]], list[bytes]], meaning: str) -> None:
    event = f"{name}store".encode()

    def show(client: Client, args: list[bytes]) -> None:
        reply_with_set(client, combine(_operands(client, args[1:])))

    def store(client: Client, args: list[bytes]) -> None:
        result = Set(combine(_operands(client, args[2:])))
        client.db.store_result(args[1], result, event)
        client.reply.integer(result.length())

    family.command(
        f"{name} key ...",
        -2,
        "readonly nondeterministic_output_order",
        [Keys("RO access", 1, -1)],
        summary=f"List the members that are in {meaning}.",
    )(show)
    family.command(
        f"{name}store key key ...",
        -3,
        "write denyoom",
        [Keys("OW update"), Keys("RO access", 2, -1)],
        summary=f"Store what {name.upper()} finds in the other keys under the first.",
    )(store)


_declare("sinter", _intersection, "all of the sets")
_declare("sunion", _union, "any of the sets")
_declare("sdiff", _difference, "the first set and in no other")


@family.command(
    "sintercard numkeys key ... [LIMIT count]",
    -3,
    "readonly",
    [CountedKeys("RO access", 1)],
    summary="Count the members that are in all of the sets, up to a limit.",
)
def sintercard(client: Client, args: list[bytes]) -> None:
    end = 2 + as_int_between(args[1], 1, INT64_MAX, "ERR numkeys should be greater than 0")
    if end > len(args):
        raise CommandError("ERR Number of keys can't be greater than number of args")
    limit = 0
    for position in range(end, len(args), 2):
        if args[position].lower() != b"limit" or position + 1 == len(args):
            raise syntax_error()
        limit = as_count(args[position + 1], "ERR LIMIT can't be negative")
    sets = sorted(_operands(client, args[2:end]), key=_length)
    others = sets[1:]
    count = 0
    for name in sets[0].members:
        if all(name in other.members for other in others):
            count += 1
            if count == limit:
                break
    client.reply.integer(count)
