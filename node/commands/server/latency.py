"""LATENCY: spikes by event, and histograms by command."""

from collections import deque
from itertools import accumulate

from slotwise.node.commands import table
from slotwise.node.commands.server.help import declare_help
from slotwise.node.commands.table import Family
from slotwise.node.config.kinds import Integer, Kind, YesNo
from slotwise.node.config.settings import Setting
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.seams import STANDING_PARTS, InfoSections, Part
from slotwise.node.wire.errors import CommandError, encoded, text

family = Family("server")
family.container("latency", summary="See what has delayed the node.")
declare_help(family, "latency")


class Percentiles(Kind[list[float]]):
    def parse(self, text: str) -> list[float]:
        percentiles = [float(word) for word in text.split()]
        if not all(0 <= percentile <= 100 for percentile in percentiles):
            raise ValueError("percentiles should sit between [0.0,100.0]")
        return percentiles

    def show(self, value: list[float]) -> str:
        return " ".join(f"{percentile:g}" for percentile in value)


LATENCY_THRESHOLD = Setting(
    "latency-monitor-threshold",
    Integer(),
    "0",
    "Milliseconds from which LATENCY records a delay, or 0 for none.",
)
LATENCY_TRACKING = Setting(
    "latency-tracking",
    YesNo(),
    "yes",
    "Whether LATENCY HISTOGRAM and INFO show how long commands took.",
)
PERCENTILES = Setting(
    "latency-tracking-info-percentiles",
    Percentiles(),
    "50 99 99.9",
    "The percentiles in INFO's latencystats, each rounded up to a power of two.",
)

_ADMIN = "admin noscript loading stale"
_REPORT = f"{_ADMIN} nondeterministic_output request_policy:all_nodes response_policy:special"
_KEPT_SAMPLES = 160
_GRAPH_WIDTH = 50


class _Spikes:
    def __init__(self) -> None:
        # Unix seconds, and the longest delay within that second in milliseconds.
        self.samples: deque[tuple[int, int]] = deque(maxlen=_KEPT_SAMPLES)
        self.longest = 0

    def add(self, second: int, milliseconds: int) -> None:
        if self.samples and self.samples[-1][0] == second:
            milliseconds = max(milliseconds, self.samples.pop()[1])
        self.samples.append((second, milliseconds))
        self.longest = max(self.longest, milliseconds)


class Latency(Part):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.events: dict[str, _Spikes] = {}

    def note(self, event: str, seconds: float) -> None:
        milliseconds = int(seconds * 1000)
        if 0 < self.engine.config[LATENCY_THRESHOLD] <= milliseconds:
            spikes = self.events.setdefault(event, _Spikes())
            spikes.add(self.engine.space.now // 1000, milliseconds)

    def histograms(self) -> dict[str, dict[int, int]]:
        """By command: how many calls took under each number of microseconds."""
        found = {}
        stats = self.engine.dispatcher.stats
        for command in table.ALL_COMMANDS if self.engine.config[LATENCY_TRACKING] else ():
            if stats.of(command).calls:
                counts = {
                    1 << n: count for n, count in enumerate(stats.of(command).histogram) if count
                }
                found[command.name] = dict(zip(counts, accumulate(counts.values()), strict=True))
        return {name: histogram for name, histogram in found.items() if histogram}

    def report(self, sections: InfoSections) -> None:
        percentiles = self.engine.config[PERCENTILES]
        for name, histogram in self.histograms().items() if percentiles else ():
            sections["latencystats"][f"latency_percentiles_usec_{name}"] = ",".join(
                f"p{each:g}={_percentile(histogram, each):.3f}" for each in percentiles
            )


STANDING_PARTS.append(Latency)


@family.command("latency|latest", 2, _REPORT, summary="Each event's latest and longest delay.")
def latest(client: Client, args: list[bytes]) -> None:
    events = client.engine.part(Latency).events
    client.reply.value([[name, *each.samples[-1], each.longest] for name, each in events.items()])


@family.command("latency|history event", 3, _REPORT, summary="An event's recorded delays.")
def history(client: Client, args: list[bytes]) -> None:
    spikes = client.engine.part(Latency).events.get(text(args[2]))
    client.reply.value([] if spikes is None else list(spikes.samples))


@family.command(
    "latency|reset [event ...]",
    -2,
    f"{_ADMIN} request_policy:all_nodes response_policy:agg_sum",
    summary="Forget the delays of some events, or of all.",
)
def reset(client: Client, args: list[bytes]) -> None:
    events = client.engine.part(Latency).events
    names = [text(name) for name in args[2:]] or list(events)
    client.reply.integer(sum(events.pop(name, None) is not None for name in names))


@family.command("latency|graph event", 3, _REPORT, summary="An event's delays as a bar chart.")
def graph(client: Client, args: list[bytes]) -> None:
    name, now = text(args[2]), client.engine.space.now // 1000
    spikes = client.engine.part(Latency).events.get(name)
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
        for name, spikes in client.engine.part(Latency).events.items()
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
    histograms = client.engine.part(Latency).histograms()
    asked = {command.name for arg in args[2:] if (command := table.named(arg))}
    client.reply.value(
        {
            name: {"calls": max(counts.values()), "histogram_usec": counts}
            for name, counts in histograms.items()
            if len(args) == 2 or asked & {name, name.partition("|")[0]}
        }
    )


def _percentile(histogram: dict[int, int], percentile: float) -> int:
    wanted = max(histogram.values()) * percentile / 100
    return next(bound for bound, count in histogram.items() if count >= wanted)
