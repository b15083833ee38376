"""Commands without keys that go to every shard or node, as the table's policies say."""

from collections.abc import Callable
from typing import cast

from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import WHOLE
from slotwise.node.replication.always_allowed import needs_settled_role
from slotwise.node.wire.responses import decode
from slotwise.proxy.multistep import (
    Steps,
    checked,
    current_command,
    current_map,
    primaries,
    rendered,
    request_to,
    shards_in_use,
)
from slotwise.proxy.request import UNREACHABLE, Request
from slotwise.proxy.session import Session

_NUMERIC: dict[str, Callable[[list[int]], int]] = {
    "agg_sum": sum,
    "agg_min": min,
    "agg_max": max,
    "agg_logical_and": min,
    "agg_logical_or": max,
}
# Replicas get these from their primaries' logs.
_REPLICATED = "script|"


def applies_to(command: Command) -> bool:
    return _policy(command, "request") in ("all_shards", "all_nodes")


def by_policy(session: Session, args: list[bytes]) -> Steps[bytes]:
    command = table.lookup(args)
    to_all = _policy(command, "request") == "all_nodes" and not command.name.startswith(_REPLICATED)
    current_command(session).counts_as_blocked = bool(command.flags & table.BLOCKING)
    replies = yield from (ask_nodes if to_all else ask_shards)(session, args)
    return combined(session, _policy(command, "response"), replies)


def ask_shards(session: Session, args: list[bytes]) -> Steps[list[bytes]]:
    """Every shard's primary. A shard that is dissolved meanwhile does not count."""
    places = primaries(session)
    replies = dict(zip(places, (yield from ask_each(session, places, args)), strict=True))
    return [replies[place] for place in primaries(session) if place in replies] or [UNREACHABLE]


def ask_nodes(session: Session, args: list[bytes]) -> Steps[list[bytes]]:
    """Every node that is up."""
    nodes = other_nodes(session)
    replies = (yield from ask_each(session, nodes, args)) if nodes else []
    replies = [reply for reply in replies if reply != UNREACHABLE]
    return (yield from ask_shards(session, args)) + replies


def other_nodes(session: Session) -> list[str]:
    """Those that are up, and that `ask_shards` does not ask."""
    cluster = current_map(session)
    others = cluster.members.keys() - {shard.primary for shard in shards_in_use(cluster)}
    return sorted(others & session.pool.places.keys())


def ask_each(session: Session, places: list[str], args: list[bytes]) -> Steps[list[bytes]]:
    return (yield requests_to(session, places, args))


def requests_to(session: Session, places: list[str], args: list[bytes]) -> list[Request]:
    command = table.lookup(args)
    requests = [request_to(session, place, args) for place in places]
    for request in requests:
        request.writes = bool(command.flags & table.WRITE)
        request.needs_leader = needs_settled_role(command) or bool(command.flags & table.BLOCKING)
        # So that it may wait for the whole shard's lock for as long as that takes.
        if command.flags & table.ADMIN:
            request.reach = WHOLE
    return requests


def combined(session: Session, policy: str, replies: list[bytes]) -> bytes:
    if policy == "one_succeeded":
        return min(replies, key=lambda reply: (reply[:1] == b"-", reply.startswith(b"-NOTBUSY")))
    for reply in replies:
        checked(reply)
    if policy in _NUMERIC:
        return rendered(session, _aggregate(_NUMERIC[policy], list(map(decode, replies))))
    return replies[0] if policy else concatenated(replies)


def concatenated(arrays: list[bytes]) -> bytes:
    parts = [array.partition(b"\r\n") for array in arrays]
    count = sum(int(header[1:]) for header, _, _ in parts)
    return b"*%d\r\n%b" % (count, b"".join(items for _, _, items in parts))


def _aggregate(how: Callable[[list[int]], int], values: list[object]) -> object:
    if isinstance(values[0], list):
        return [how(list(column)) for column in zip(*cast(list[list[int]], values), strict=True)]
    return how(cast(list[int], values))


def _policy(command: Command, kind: str) -> str:
    prefix = f"{kind}_policy:"
    return next((tip.removeprefix(prefix) for tip in command.tips if tip.startswith(prefix)), "")
