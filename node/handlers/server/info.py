"""INFO and TIME."""

from slotwise.node.commands.routing import ViaProxy
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.monitoring.info import gather, render

family = Family("server")


@family.command(
    "info [section ...]",
    -1,
    "loading stale @dangerous nondeterministic_output request_policy:all_shards"
    " response_policy:special",
    summary="Facts and counters about the server.",
)
def info(client: Client, args: list[bytes]) -> None:
    client.reply.verbatim(render(gather(client.engine), args[1:]))


@family.command(
    "time",
    1,
    "loading stale fast nondeterministic_output",
    summary="The server's Unix time, as seconds and microseconds.",
    via_proxy=ViaProxy.ANY_SHARD,
)
def time_(client: Client, args: list[bytes]) -> None:
    seconds, microseconds = divmod(int(client.engine.clock.wall() * 1e6), 10**6)
    client.reply.bulks([b"%d" % seconds, b"%d" % microseconds])
