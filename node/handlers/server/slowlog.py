"""SLOWLOG."""

from slotwise.node.commands.arguments import as_int_between
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.handlers.server.help import declare_help, subcommand_error
from slotwise.node.wire.numbers import INT64_MAX

family = Family("server")
family.container("slowlog", summary="See which commands were slow.")
declare_help(family, "slowlog")


_TRAITS = "admin loading stale request_policy:all_nodes"


@family.command(
    "slowlog|get [count]",
    -2,
    f"{_TRAITS} nondeterministic_output",
    summary="The latest slow commands; all of them for -1.",
)
def get(client: Client, args: list[bytes]) -> None:
    if len(args) > 3:
        raise subcommand_error(args)
    error = "ERR count should be greater than or equal to -1"
    count = as_int_between(args[2], -1, INT64_MAX, error) if len(args) == 3 else 10
    entries = list(node_of(client).slowlog.entries)
    client.reply.value(entries if count < 0 else entries[:count])


@family.command(
    "slowlog|len",
    2,
    f"{_TRAITS} response_policy:agg_sum nondeterministic_output",
    summary="How many commands the slow log holds.",
)
def len_(client: Client, args: list[bytes]) -> None:
    client.reply.integer(len(node_of(client).slowlog.entries))


@family.command(
    "slowlog|reset", 2, f"{_TRAITS} response_policy:all_succeeded", summary="Empty the slow log."
)
def reset(client: Client, args: list[bytes]) -> None:
    node_of(client).slowlog.entries.clear()
    client.reply.ok()
