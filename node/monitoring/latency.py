"""The latency monitor: spikes by event, and histograms by command."""

from collections import deque
from itertools import accumulate

from slotwise.node.commands import table
from slotwise.node.config.kinds import Integer, Kind, YesNo
from slotwise.node.config.settings import Setting
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import InfoSections, Service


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
_KEPT_SAMPLES = 160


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


class Latency(Service):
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
            own = stats.by_command[command.index]
            if own.calls:
                counts = {1 << n: count for n, count in enumerate(own.histogram) if count}
                found[command.name] = dict(zip(counts, accumulate(counts.values()), strict=True))
        return {name: histogram for name, histogram in found.items() if histogram}

    def report(self, sections: InfoSections) -> None:
        percentiles = self.engine.config[PERCENTILES]
        for name, histogram in self.histograms().items() if percentiles else ():
            sections["latencystats"][f"latency_percentiles_usec_{name}"] = ",".join(
                f"p{each:g}={_percentile(histogram, each):.3f}" for each in percentiles
            )


def _percentile(histogram: dict[int, int], percentile: float) -> int:
    wanted = max(histogram.values()) * percentile / 100
    return next(bound for bound, count in histogram.items() if count >= wanted)
