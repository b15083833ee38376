"""PROXY MARK and UNCHANGED, by which a proxy validates a read that spans shards."""

from typing import Final

from mypy_extensions import i64

from slotwise.cluster.slots import SLOT_COUNT
from slotwise.node.commands.arguments import as_int
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.wire.errors import CommandError

family: Final = Family("connection")
family.container("proxy", summary="Requests that a proxy makes for its clients.")

TRAITS: Final = "noscript no_multi no_auth loading stale fast allow_busy skip_monitor"
NOT_A_PROXY: Final = "NOPERM Only a proxy that has proved the cluster's secret may send this"


def require_attached(client: Client) -> None:
    """Only a connection that has proved the cluster's secret can attach."""
    if not client.proxied:
        raise CommandError(NOT_A_PROXY)


@family.command(
    "proxy|mark", 2, f"{TRAITS} nondeterministic_output", summary="Name the present instant."
)
def mark(client: Client, args: list[bytes]) -> None:
    require_attached(client)
    client.reply.integer(node_of(client).marks.take())


@family.command(
    "proxy|unchanged mark slots",
    4,
    f"{TRAITS} nondeterministic_output",
    summary="Say whether these slots, two bytes each, have stayed as they were at the mark.",
)
def unchanged(client: Client, args: list[bytes]) -> None:
    require_attached(client)
    changes, slots = node_of(client).marks.changes, args[3]
    since: i64 = as_int(args[2])
    # An uncommitted flush has not moved the mark, but may already be visible on other shards.
    holds = changes.floor <= since <= changes.mark and not client.engine.space.all_locked
    for index in range(1, len(slots), 2):
        if changes.by_slot[(slots[index - 1] << 8 | slots[index]) % SLOT_COUNT] > since:
            holds = False
    # Hold the reply like a read's, so that a deposed primary cannot send it.
    client.saw_data = True
    client.reply.flag(holds)
