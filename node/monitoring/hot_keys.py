"""HOTKEYS: finds the keys that take the most time or bytes, between a start and a stop."""

import os
from dataclasses import dataclass
from math import ceil
from random import Random

from slotwise.cluster.slots import key_slot
from slotwise.node.commands.table import Command
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import InfoSections, Service
from slotwise.node.monitoring.load_meter import LoadListener, LoadMeter
from slotwise.node.monitoring.top_keys import TopKeys


@dataclass
class Options:
    by_time: bool = False
    by_bytes: bool = False
    count: int = 10
    # 0 is until it is stopped.
    seconds: int = 0
    sample_ratio: int = 1
    # Empty for all.
    slots: frozenset[int] = frozenset()


@dataclass(slots=True)
class _Total:
    seconds: float = 0.0
    size: int = 0


class Collection(LoadListener):
    def __init__(self, options: Options, engine: Engine) -> None:
        self.options = options
        self._clock = engine.clock
        self._random = Random(engine.space.random.randrange(2**62))
        self._started_at = engine.space.now
        self._start = self._readings()
        self._end: list[float] | None = None
        self._by_time, self._by_bytes = TopKeys(), TopKeys()
        self._all, self._selected, self._sampled = _Total(), _Total(), _Total()

    @property
    def is_active(self) -> bool:
        return self._end is None

    def end(self) -> None:
        self._end = self._readings()

    def add_load(
        self, command: Command, keys: list[bytes], seconds: float, received: int, sent: int
    ) -> None:
        options, size, shares = self.options, received + sent, len(keys)
        self._all.seconds += seconds
        self._all.size += size
        if options.slots:
            keys = [key for key in keys if key_slot(key) in options.slots]
            if not keys:
                return
            self._selected.seconds += seconds
            self._selected.size += size
        if options.sample_ratio > 1 and self._random.random() * options.sample_ratio >= 1:
            return
        self._sampled.seconds += seconds
        self._sampled.size += size
        for key in keys:
            if options.by_time:
                self._by_time.add(key, seconds * 1e6 / shares)
            if options.by_bytes:
                self._by_bytes.add(key, size / shares)

    def figures(self) -> dict[str, object]:
        """By Redis's names, and in its order."""
        options = self.options
        totals = {"all-commands-all-slots": self._all}
        if options.slots:
            totals = {"all-commands-selected-slots": self._selected} | totals
        if options.slots and options.sample_ratio > 1:
            totals = {"sampled-commands-selected-slots": self._sampled} | totals
        end = self._end or self._readings()
        duration, user, system = (int((b - a) * 1e3) for a, b in zip(self._start, end, strict=True))
        figures: dict[str, object] = {
            **{f"{name}-us": ceil(total.seconds * 1e6) for name, total in totals.items()},
            **{f"net-bytes-{name}": total.size for name, total in totals.items()},
            "collection-start-time-unix-ms": self._started_at,
            "collection-duration-ms": duration,
        }
        if options.by_time:
            figures |= {"total-cpu-time-user-ms": user, "total-cpu-time-sys-ms": system}
        if options.by_bytes:
            figures["total-net-bytes"] = self._sampled.size
        if options.by_time:
            figures["by-cpu-time-us"] = self._flat(self._by_time)
        if options.by_bytes:
            figures["by-net-bytes"] = self._flat(self._by_bytes)
        return figures

    def _flat(self, top: TopKeys) -> list[object]:
        pairs = top.heaviest(self.options.count)
        return [item for key, weight in pairs for item in (key, round(weight))]

    def _readings(self) -> list[float]:
        return [self._clock.steady(), *os.times()[:2]]


class HotKeys(Service):
    def __init__(self, engine: Engine, meter: LoadMeter) -> None:
        super().__init__(engine)
        self._meter = meter
        # The one that runs, or else the last.
        self.collection: Collection | None = None

    @property
    def is_active(self) -> bool:
        return self.collection is not None and self.collection.is_active

    def start(self, options: Options) -> None:
        self.stop()
        self.collection = Collection(options, self.engine)
        self._meter.listen(self.collection)
        if options.seconds:
            self.engine.scheduler.after(options.seconds, self.stop)

    def stop(self) -> None:
        if self.collection is not None and self.collection.is_active:
            self.collection.end()
            self._meter.stop_listening(self.collection)
            self.engine.scheduler.cancel(self.stop)

    def report(self, sections: InfoSections) -> None:
        if self.collection is not None:
            sections["hotkeys"]["hotkeys-tracking-active"] = self.is_active
