"""Draws an experiment as an SVG: throughput, latency and each node's state over time."""

from collections.abc import Iterator
from html import escape
from itertools import count, groupby
from math import ceil, log10

from slotwise.chaos import summary
from slotwise.chaos.events import fault_in_words
from slotwise.chaos.result import Measures

_WIDTH = 1100
_LEFT = 78
_RIGHT = _WIDTH - 14
_RATE_TOP, _RATE_BOTTOM = 30, 130
_LATENCY_TOP, _LATENCY_BOTTOM = 160, 230
_LANES_TOP = 248
_LANE = 19
_FASTEST_MS = 0.1
# Runs share a time axis unless one is this much longer, which would squeeze the other.
_MOST_STRETCH = 1.5
_LINES_IN_TIP = 5
# Where in its lane a fault is drawn, so that those which can coincide do not hide each other.
_MIDDLE = (4, 13)
_STRIPES = {
    "cut off": (1, 8),
    "cannot send": (1, 8),
    "cannot receive": (1, 8),
    "delayed": (1, 8),
    "slow disk": (10, 16),
    "full disk": (10, 16),
    "clock jumped": (10, 16),
    "handing over": (10, 16),
    "moving slots": (10, 16),
}
_MARKS = {"stdout": (1, 8), "stderr": (9, 16), "scenario": (1, 16)}


class Chart:
    """Charts that are to be compared get the same `peers`, which set the scales."""

    def __init__(self, measures: Measures, peers: list[Measures]) -> None:
        self._measures = measures
        end = _length(measures)
        longest = max(map(_length, peers))
        self._has_own_axis = longest > _MOST_STRETCH * min(map(_length, peers))
        self._seconds = end if self._has_own_axis else longest
        moments = [(moment, each.step) for each in peers for moment in each.timeline]
        rates = [(moment.kept + moment.lost + moment.failed) / step for moment, step in moments]
        self._top_rate = 500 * max(1, ceil(max(rates, default=0) / 500))
        slowest = max((moment.worst_ms or 0 for moment, _ in moments), default=0)
        self._decades = ceil(log10(max(slowest, 100) / _FASTEST_MS))
        names = [role.node for role in measures.roles] + [each.process for each in measures.faults]
        self._lanes = sorted(set(names), key=lambda name: (name == "proxy", len(name), name))
        self._has_lines = bool(measures.program or measures.lines)
        self._bottom = _LANES_TOP + _LANE * (len(self._lanes) + self._has_lines)

    def svg(self) -> str:
        parts = [
            self._time_axis(),
            self._outage(),
            self._rates(),
            self._latencies(),
            self._node_states(),
            self._output(),
        ]
        body = "".join(element for part in parts for element in part)
        return (
            f'<svg viewBox="0 0 {_WIDTH} {self._bottom + 22 + 14 * self._has_own_axis}" role="img" '
            f'aria-label="Throughput, latency and roles over time">{body}</svg>'
        )

    def _x(self, time: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * time / self._seconds

    def _time_axis(self) -> Iterator[str]:
        steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
        step = next(each for each in steps if self._seconds / each <= 16)
        for time in range(0, int(self._seconds) + 1, step):
            x = self._x(time)
            yield _line("grid", x, _RATE_TOP, x, self._bottom)
            yield _text("tick middle", x, self._bottom + 15, f"{time} s")
        if self._has_own_axis:
            words = f"{self._seconds:.0f} s in all: the time axes of this scenario differ"
            yield _text("title end", _RIGHT, self._bottom + 31, words)

    def _outage(self) -> Iterator[str]:
        start, length = self._measures.outage_start, self._measures.outage
        left, right = self._x(start), self._x(start + length)
        yield _box("outage", left, right, _RATE_TOP - 6, _LATENCY_BOTTOM)
        middle = min(max((left + right) / 2, _LEFT + 170), _RIGHT - 85)
        words = f"longest outage {summary.outage(self._measures)}"
        yield _text("callout middle", middle, _RATE_TOP - 12, words)

    def _rates(self) -> Iterator[str]:
        step, height = self._measures.step, _RATE_BOTTOM - _RATE_TOP
        yield _text("title", 0, _RATE_TOP - 14, "writes a second")
        for share in (0, 0.5, 1):
            yield from _level(_RATE_BOTTOM - share * height, f"{share * self._top_rate:,.0f}")
        for index, moment in enumerate(self._measures.timeline):
            left, right, bottom = self._x(index * step), self._x((index + 1) * step), _RATE_BOTTOM
            answered = "kept" if self._measures.is_data_checked else "unchecked"
            counts = {answered: moment.kept, "lost": moment.lost, "failed": moment.failed}
            told = ", ".join(f"{number} {kind}" for kind, number in counts.items() if number)
            floor = float(bottom)
            for kind, number in counts.items():
                if number:
                    top = floor - height * number / step / self._top_rate
                    yield _box(
                        f"bar {kind}", left, right, top, floor, f"{index * step:.2f} s: {told}"
                    )
                    floor = top

    def _latencies(self) -> Iterator[str]:
        yield _text("title", 0, _LATENCY_TOP - 11, "write latency")
        for decade in range(self._decades + 1):
            ms = _FASTEST_MS * 10**decade
            yield from _level(self._y(ms), f"{ms:g} ms" if ms < 1000 else f"{ms / 1000:g} s")
        timeline = self._measures.timeline
        yield self._curve("worst", [moment.worst_ms for moment in timeline])
        yield self._curve("median", [moment.median_ms for moment in timeline])

    def _y(self, ms: float) -> float:
        share = log10(max(ms, _FASTEST_MS) / _FASTEST_MS) / self._decades
        return _LATENCY_BOTTOM - share * (_LATENCY_BOTTOM - _LATENCY_TOP)

    def _curve(self, style: str, values: list[float | None]) -> str:
        """It breaks where no write was answered."""
        strokes = []
        for _, run in groupby(enumerate(values), key=lambda pair: pair[1] is None):
            points = [
                f"{self._x((index + 0.5) * self._measures.step):.1f},{self._y(ms):.1f}"
                for index, ms in run
                if ms is not None
            ]
            strokes += [f"M{' '.join(points)}h0"] if points else []
        return f'<path class="{style}" d="{"".join(strokes)}"/>'

    def _node_states(self) -> Iterator[str]:
        measures = self._measures
        for index, name in enumerate(self._lanes):
            top = _LANES_TOP + index * _LANE
            yield _text("tick end", _LEFT - 8, top + 12, name)
            roles = [change for change in measures.roles if change.node == name]
            ends = [change.time for change in roles[1:]] + [measures.seconds]
            for change, end in zip(roles, ends, strict=False):
                yield self._span(name, change.role, change.time, end, top + 1, top + 16)
            for fault in measures.faults:
                if fault.process == name:
                    end = measures.seconds if fault.end is None else fault.end
                    upper, lower = (top + edge for edge in _STRIPES.get(fault.kind, _MIDDLE))
                    words = fault_in_words(fault)
                    yield self._span(name, fault.kind, fault.start, end, upper, lower, words)

    def _output(self) -> Iterator[str]:
        """A mark for the lines of each moment, which shows them when pointed at."""
        if not self._has_lines:
            return
        top, program = self._bottom - _LANE, self._measures.program
        yield _text("tick end", _LEFT - 8, top + 12, "program" if program else "notes")
        if program is not None:
            yield self._span("program", "running", program.start, program.end, top + 1, top + 16)
        marks: dict[tuple[str, int], list[str]] = {}
        for line in self._measures.lines:
            place = line.source, int(min(self._x(line.time), _RIGHT)) // 4 * 4
            marks.setdefault(place, []).append(f"{line.time:.2f} s: {line.text}")
        for (source, x), texts in marks.items():
            upper, lower = (top + edge for edge in _MARKS[source])
            yield _box(source, x, x + 3, upper, lower, "\n".join(texts[:_LINES_IN_TIP]))

    def _span(
        self,
        name: str,
        state: str,
        start: float,
        end: float,
        top: int,
        bottom: int,
        words: str = "",
    ) -> str:
        left = self._x(start)
        told = f"{name}: {words or state} from {start:.2f} s to {end:.2f} s"
        return _box(state.replace(" ", "-"), left, max(self._x(end), left + 3), top, bottom, told)


def _length(measures: Measures) -> float:
    return max(measures.seconds, measures.program.end if measures.program else 0)


def _level(y: float, label: str) -> Iterator[str]:
    yield _line("grid", _LEFT, y, _RIGHT, y)
    yield _text("tick end", _LEFT - 8, y + 4, label)


def _line(style: str, x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<path class="{style}" d="M{x1:.1f},{y1:.1f} {x2:.1f},{y2:.1f}"/>'


def _text(style: str, x: float, y: float, words: str) -> str:
    return f'<text class="{style}" x="{x:.1f}" y="{y:.1f}">{escape(words)}</text>'


def _box(style: str, left: float, right: float, top: float, bottom: float, tip: str = "") -> str:
    size = f'width="{right - left:.2f}" height="{bottom - top:.1f}"'
    title = f"<title>{escape(tip)}</title>" if tip else ""
    return f'<rect class="{style}" x="{left:.2f}" y="{top:.1f}" {size}>{title}</rect>'
