"""LATENCY."""

from slotwise.node.commands import table
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.handlers.server.help import declare_help
from slotwise.node.monitoring.latency import LATENCY_THRESHOLD
from slotwise.node.wire.errors import (
    CommandError,
    encoded,
    text,
)

family = Family("server")
family.container("latency", summary="See what has delayed the node.")
declare_help(family, "latency")


_ADMIN = "admin noscript loading stale"
_REPORT = f"{_ADMIN} nondeterministic_output request_policy:all_nodes response_policy:special"
_GRAPH_WIDTH = 50


@family.command("latency|latest", 2, _REPORT, summary="Each event's latest and longest delay.")
def latest(client: Client, args: list[bytes]) -> None:
    events = node_of(client).latency.events
    client.reply.value([[name, *each.samples[-1], each.longest] for name, each in events.items()])


@family.command("latency|history event", 3, _REPORT, summary="An event's recorded delays.")
def history(client: Client, args: list[bytes]) -> None:
    spikes = node_of(client).latency.events.get(text(args[2]))
    client.reply.value([] if spikes is None else list(spikes.samples))


@family.command(
    "latency|reset [event ...]",
    -2,
    f"{_ADMIN} request_policy:all_nodes response_policy:agg_sum",
    summary="Forget the delays of some events, or of all.",
)
def reset(client: Client, args: list[bytes]) -> None:
    events = node_of(client).latency.events
    names = [text(name) for name in args[2:]] or list(events)
    client.reply.integer(sum(events.pop(name, None) is not None for name in names))


@family.command("latency|graph event", 3, _REPORT, summary="An event's delays as a bar chart.")
def graph(client: Client, args: list[bytes]) -> None:
    name, now = text(args[2]), client.engine.space.now // 1000
    spikes = node_of(client).latency.events.get(name)
    if spikes is None:
        raise CommandError(f"ERR No samples available for event '{name}'")
    delays = [delay for _, delay in spikes.samples]
    lines = [
        f"{name} - high {max(delays)} ms, low {min(delays)} ms (all time high {spikes.longest} ms)"
    ]
    for second, delay in spikes.samples:
        bar = "#" * max(1, delay * _GRAPH_WIDTH // max(delays))
        lines.append(f"{now - second:>7} s ago {delay:>6} ms {bar}")
    client.reply.verbatim(encoded("\n".join(lines) + "\n"))


@family.command("latency|doctor", 2, _REPORT, summary="The recorded delays, in words.")
def doctor(client: Client, args: list[bytes]) -> None:
    lines = [
        f"{name}: {len(spikes.samples)} latency spikes, the longest {spikes.longest} ms."
        for name, spikes in node_of(client).latency.events.items()
    ]
    if lines:
        lines.append("SLOWLOG GET names the slow commands.")
    elif client.engine.config[LATENCY_THRESHOLD]:
        lines.append("No delay has reached latency-monitor-threshold.")
    else:
        lines.append("Latency monitoring is disabled. Set latency-monitor-threshold to enable it.")
    client.reply.verbatim(encoded("\n".join(lines) + "\n"))


@family.command(
    "latency|histogram [command ...]",
    -2,
    _REPORT,
    summary="How long commands took.",
)
def histogram(client: Client, args: list[bytes]) -> None:
    histograms = node_of(client).latency.histograms()
    asked = {command.name for arg in args[2:] if (command := table.named(arg))}
    client.reply.value(
        {
            name: {"calls": max(counts.values()), "histogram_usec": counts}
            for name, counts in histograms.items()
            if len(args) == 2 or asked & {name, name.partition("|")[0]}
        }
    )
