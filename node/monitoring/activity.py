"""INFO's totals of commands, traffic and turns, and their recent rates."""

import time
from collections import deque

from slotwise.node.engine.engine import Engine

_SAMPLES = 16
_TRAFFIC_RATES = {
    "instantaneous_input_kbps": "total_net_input_bytes",
    "instantaneous_output_kbps": "total_net_output_bytes",
    "instantaneous_input_repl_kbps": "total_net_repl_input_bytes",
    "instantaneous_output_repl_kbps": "total_net_repl_output_bytes",
}


class Activity:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # The thread's CPU time stands for the time in turns, which then need no timing.
        self._cpu_at_start = time.thread_time_ns()
        self._samples: deque[tuple[float, dict[str, int]]] = deque(maxlen=_SAMPLES)

    def sample(self) -> None:
        self._samples.append((self._engine.clock.steady(), self._totals()))

    def fields(self) -> dict[str, object]:
        turns, busy = self._rate("eventloop_cycles"), self._rate("eventloop_duration_sum")
        return {
            **self._totals(),
            "instantaneous_ops_per_sec": round(self._rate("total_commands_processed")),
            **{name: f"{self._rate(total) / 1024:.2f}" for name, total in _TRAFFIC_RATES.items()},
            "instantaneous_eventloop_cycles_per_sec": round(turns),
            "instantaneous_eventloop_duration_usec": round(busy / turns) if turns else 0,
        }

    def _totals(self) -> dict[str, int]:
        engine, stats = self._engine, self._engine.dispatcher.stats
        return {
            "total_commands_processed": stats.requested(),
            "total_net_input_bytes": engine.bytes_received,
            "total_net_output_bytes": engine.outbox.bytes_sent,
            "total_net_repl_input_bytes": stats.replication_received,
            "total_net_repl_output_bytes": stats.replication_sent,
            "eventloop_cycles": stats.turns,
            "eventloop_duration_sum": (time.thread_time_ns() - self._cpu_at_start) // 1000,
        }

    def _rate(self, total: str) -> float:
        if len(self._samples) < 2:
            return 0.0
        (began, first), (ended, last) = self._samples[0], self._samples[-1]
        return (last[total] - first[total]) / (ended - began)
