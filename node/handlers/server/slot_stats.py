"""CLUSTER SLOT-STATS."""

from dataclasses import dataclass
from functools import partial

from slotwise.cluster.ranges import each_slot
from slotwise.cluster.slots import SLOT_COUNT
from slotwise.node.commands.arguments import as_int_between, syntax_error
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.handlers.server.cluster import family, topology_of
from slotwise.node.handlers.server.help import subcommand_error
from slotwise.node.store.census import Census
from slotwise.node.wire.errors import CommandError, text

_BAD_LIMIT = f"ERR Limit has to lie in between 1 and {SLOT_COUNT} (maximum number of slots)."


@dataclass
class Query:
    first: int = 0
    last: int = SLOT_COUNT - 1
    # Empty for the order of the slots. Ties are in that order too.
    metric: str = ""
    is_descending: bool = True
    limit: int = SLOT_COUNT


@family.command(
    "cluster|slot-stats <SLOTSRANGE first last | ORDERBY metric [LIMIT limit] [ASC | DESC]>",
    -4,
    "loading stale nondeterministic_output request_policy:all_shards",
    summary="The keys, memory and load of each of this shard's slots.",
)
def slot_stats(client: Client, args: list[bytes]) -> None:
    topology_of(client)
    node = node_of(client)
    metrics = node.slot_stats.metrics()
    answer = partial(_answer, client, parse_query(args, metrics))
    if "memory-bytes" not in metrics:
        answer(None)
    elif not node.key_sizes.answer_later(client, answer):
        if (census := node.key_sizes.recent()) is None:
            raise CommandError("ERR too many keys to measure inside MULTI or a script")
        answer(census)


def parse_query(args: list[bytes], metrics: list[str]) -> Query:
    if args[2].lower() == b"slotsrange" and len(args) == 5:
        first, last = map(as_slot, args[3:])
        if first > last:
            raise CommandError(
                f"ERR Start slot number {first} is greater than end slot number {last}"
            )
        return Query(first, last)
    if args[2].lower() != b"orderby":
        raise subcommand_error(args)
    query = Query(metric=text(args[3].lower()))
    if query.metric not in metrics:
        raise CommandError("ERR Unrecognized sort metric for ORDERBY.")
    words, seen = iter(args[4:]), set()
    for word in map(bytes.lower, words):
        if word in (b"asc", b"desc"):
            query.is_descending = word == b"desc"
        elif word == b"limit" and (limit := next(words, None)) is not None:
            query.limit = as_int_between(limit, 1, SLOT_COUNT, _BAD_LIMIT)
        else:
            raise syntax_error()
        if (word == b"limit") in seen:
            raise CommandError("ERR Multiple filters of the same type are disallowed.")
        seen.add(word == b"limit")
    return query


def as_slot(arg: bytes) -> int:
    return as_int_between(arg, 0, SLOT_COUNT - 1, "ERR Invalid or out of range slot")


def _answer(client: Client, query: Query, census: Census | None) -> None:
    node = node_of(client)
    shard, readers = node.topology.my_shard, node.slot_stats.readers(census)
    slots = [
        at for at in each_slot(shard.slots if shard else ()) if query.first <= at <= query.last
    ]
    if query.metric in readers:
        slots.sort(key=readers[query.metric], reverse=query.is_descending)
    del slots[query.limit :]
    # One format for all rows, as there may be thousands.
    row = client.new_message()
    row.value([0, dict.fromkeys(readers, 0)])
    form = row.take().replace(b"%", b"%%").replace(b":0", b":%d")
    rows = zip(slots, *(map(read, slots) for read in readers.values()), strict=True)
    client.reply.array(len(slots))
    client.reply.raw(b"".join(map(form.__mod__, rows)))
