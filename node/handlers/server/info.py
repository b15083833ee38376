"""INFO and TIME."""

from typing import cast

from slotwise.node.clustering.slot_stats import SLOT_STATS_ENABLED
from slotwise.node.commands.routing import ViaProxy
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.monitoring.info import gather, render
from slotwise.node.monitoring.key_sizes import KEY_MEMORY_HISTOGRAMS, keysizes_fields
from slotwise.node.store.census import Census

family = Family("server")


@family.command(
    "info [section ...]",
    -1,
    "loading stale @dangerous nondeterministic_output request_policy:all_shards"
    " response_policy:special",
    summary="Facts and counters about the server.",
)
def info(client: Client, args: list[bytes]) -> None:
    sizes, asked = node_of(client).key_sizes, {arg.lower() for arg in args[1:]}

    def answer(census: Census | None) -> None:
        sections, config = gather(client.engine), client.engine.config
        sections["server"]["node_id"] = node_of(client).topology.my_id
        if cluster := node_of(client).cluster:
            links = cluster.environment.describe_links()
            sections["clients"]["cluster_connections"] = len(links)
            unsent = (cast(int, link["send-buffer-used"]) for link in links)
            sections["memory"]["mem_cluster_links"] = sum(unsent)
        if census is not None:
            with_memory = config[KEY_MEMORY_HISTOGRAMS] or "mem" in config[SLOT_STATS_ENABLED]
            sections["keysizes"] = keysizes_fields(census, with_memory)
        client.reply.verbatim(render(sections, args[1:]))

    if b"keysizes" in asked and sizes.answer_later(client, answer):
        return
    # Not for a plain INFO, which many libraries send on every connection.
    if wants_all := bool(asked & {b"keysizes", b"all", b"everything"}):
        sizes.refresh()
    answer(sizes.recent() if wants_all or not asked or b"default" in asked else None)


@family.command(
    "time",
    1,
    "loading stale fast nondeterministic_output",
    summary="The server's Unix time, as seconds and microseconds.",
    via_proxy=ViaProxy.ANY_SHARD,
)
def time_(client: Client, args: list[bytes]) -> None:
    engine = client.engine
    seconds, microseconds = divmod(engine.space.now * 1000 + engine.dispatcher.microseconds, 10**6)
    client.reply.bulks([b"%d" % seconds, b"%d" % microseconds])
