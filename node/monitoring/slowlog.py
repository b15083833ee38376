"""The slow log: keeps the latest slow commands."""

import math
from collections import defaultdict, deque
from dataclasses import dataclass

from slotwise.node.commands.table import FAST, SKIP_SLOWLOG, Command
from slotwise.node.config.kinds import Integer
from slotwise.node.config.settings import Setting
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import InfoSections, Observer, Service
from slotwise.node.monitoring.latency import LATENCY_THRESHOLD, Latency
from slotwise.node.monitoring.redaction import redacted

SLOWER_THAN = Setting(
    "slowlog-log-slower-than",
    Integer(-1),
    "10000",
    "Microseconds from which a command enters the slow log, or -1 for none.",
)
MAX_LEN = Setting("slowlog-max-len", Integer(), "128", "How many commands the slow log keeps.")
MAX_ARGUMENTS = Setting(
    "slowlog-entry-max-argc", Integer(2), "32", "How many arguments a slow log entry keeps."
)
MAX_BYTES = Setting(
    "slowlog-entry-max-string-len", Integer(1), "128", "How much of each argument it keeps."
)


@dataclass
class _Tally:
    count: int = 0
    milliseconds: float = 0.0
    longest: float = 0.0

    def add(self, milliseconds: float) -> None:
        self.count += 1
        self.milliseconds += milliseconds
        self.longest = max(self.longest, milliseconds)


class _SlowCommands(Observer):
    def __init__(self, slowlog: "SlowLog", latency: Latency) -> None:
        self._slowlog = slowlog
        self._latency = latency

    def ran(self, client: Client, command: Command, args: list[bytes], seconds: float) -> None:
        self._latency.note("fast-command" if command.flags & FAST else "command", seconds)
        source = client.caller or client
        if source.id and not command.flags & SKIP_SLOWLOG:
            self._slowlog.consider(source, command, args, round(seconds * 1e6))


class SlowLog(Service):
    def __init__(self, engine: Engine, latency: Latency) -> None:
        super().__init__(engine)
        # Latest first, in the form of the reply.
        self.entries: deque[list[object]] = deque()
        self._next_number = 0
        self._total = _Tally()
        self._by_command: dict[str, _Tally] = defaultdict(_Tally)
        engine.dispatcher.slow_observer = _SlowCommands(self, latency)
        engine.config.watch(MAX_LEN, self._resize)
        engine.config.watch(SLOWER_THAN, self._set_threshold)
        engine.config.watch(LATENCY_THRESHOLD, self._set_threshold)

    def consider(
        self, client: Client, command: Command, args: list[bytes], microseconds: int
    ) -> None:
        if 0 <= self.engine.config[SLOWER_THAN] <= microseconds:
            when, shown = self.engine.space.now // 1000, self._shortened(redacted(command, args))
            self.entries.appendleft(
                [self._next_number, when, microseconds, shown, client.outlet.peer, client.name]
            )
            self._next_number += 1
            self._total.add(microseconds / 1000)
            self._by_command[command.name].add(microseconds / 1000)

    def report(self, sections: InfoSections) -> None:
        sections["stats"] |= {
            "slowlog_commands_count": self._total.count,
            "slowlog_commands_time_ms_max": f"{self._total.longest:.2f}",
            "slowlog_commands_time_ms_sum": f"{self._total.milliseconds:.2f}",
        }
        lines = sections["commandstats"]
        for name, tally in self._by_command.items():
            if (field := f"cmdstat_{name}") in lines:
                lines[field] = (
                    f"{lines[field]},slowlog_count={tally.count},"
                    f"slowlog_time_ms_sum={tally.milliseconds:.2f},"
                    f"slowlog_time_ms_max={tally.longest:.2f}"
                )

    def reset_stats(self) -> None:
        self._total = _Tally()
        self._by_command.clear()

    def _shortened(self, args: list[bytes]) -> list[bytes]:
        count, size = self.engine.config[MAX_ARGUMENTS], self.engine.config[MAX_BYTES]
        shown = [
            arg if len(arg) <= size else b"%b... (%d more bytes)" % (arg[:size], len(arg) - size)
            for arg in args[:count]
        ]
        if len(args) > count:
            shown[-1] = b"... (%d more arguments)" % (len(args) - count + 1)
        return shown

    def _resize(self, length: int) -> None:
        self.entries = deque(list(self.entries)[:length], maxlen=length)

    def _set_threshold(self, _: int) -> None:
        slow, spike = self.engine.config[SLOWER_THAN], self.engine.config[LATENCY_THRESHOLD]
        self.engine.dispatcher.slow_seconds = min(
            slow / 1e6 if slow >= 0 else math.inf, spike / 1e3 if spike else math.inf
        )
