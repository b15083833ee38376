"""SAVE, BGSAVE and LASTSAVE."""

import logging

from slotwise.node.commands.arguments import syntax_error
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.storage.saver import SaveWait

log = logging.getLogger(__name__)

family = Family("server")


@family.command(
    "save",
    1,
    "admin noscript no_async_loading no_multi",
    summary="Write dump.rdb, and answer when it is on disk. Other clients are served meanwhile.",
)
def save(client: Client, args: list[bytes]) -> None:
    saver = node_of(client).saver
    saver.start()
    client.engine.park(client, SaveWait(saver))
    saver.waiter = client


@family.command(
    "bgsave [SCHEDULE]",
    -1,
    "admin noscript no_async_loading",
    summary="Start to write dump.rdb.",
)
def bgsave(client: Client, args: list[bytes]) -> None:
    if [arg.lower() for arg in args[1:]] not in ([], [b"schedule"]):
        raise syntax_error()
    saver = node_of(client).saver
    if client.may_block:
        saver.start()
        client.reply.status(b"Background saving started")
    else:
        # A snapshot taken now would hold half of a transaction.
        saver.schedule()
        client.reply.status(b"Background saving scheduled")


@family.command(
    "lastsave",
    1,
    "loading stale fast @admin @dangerous nondeterministic_output",
    summary="When dump.rdb was last written, or else when the node started, in Unix seconds.",
)
def lastsave(client: Client, args: list[bytes]) -> None:
    client.reply.integer(int(node_of(client).saver.saved_at))
