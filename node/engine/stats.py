"""The counts that INFO shows and CONFIG RESETSTAT clears."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.node.commands.table import ALL_COMMANDS, Command
from slotwise.node.store.keyspace import Keyspace

# Scripts can invent error codes without end.
_ERROR_CODE_LIMIT: Final = 128
_BUCKETS: Final = 28


class Timings:
    def __init__(self) -> None:
        self.calls: i64 = 0
        self.seconds = 0.0
        # Item n counts the calls that took under 2**n microseconds, and no fewer than half that.
        self.histogram = vec[i64]([0] * _BUCKETS)

    def count_call(self, seconds: float) -> None:
        self.calls += 1
        bucket: i64 = 0
        bound = 1e-6
        while seconds >= bound and bucket < _BUCKETS - 1:
            bucket += 1
            bound *= 2.0
        self.histogram[bucket] += 1


class CommandStats(Timings):
    def __init__(self) -> None:
        super().__init__()
        self.rejected: i64 = 0
        self.failed: i64 = 0


class Stats:
    def __init__(self, space: Keyspace | None = None) -> None:
        """Commands that `space` replays are set apart, as they were counted where they ran."""
        self._space = space
        self._replayed = CommandStats()
        self.by_command = [CommandStats() for _ in ALL_COMMANDS]
        self.errors: dict[str, int] = {}
        self.error_replies: i64 = 0
        self.commands: i64 = 0
        self.cross_shard_requests: i64 = 0
        self.connections: i64 = 0
        self.rejected_connections: i64 = 0
        self.query_overflows: i64 = 0
        self.turns: i64 = 0
        self.reads: i64 = 0
        self.full_copies: i64 = 0
        self.resumes: i64 = 0
        self.refused_resumes: i64 = 0
        self.replication_received: i64 = 0
        self.replication_sent: i64 = 0

    def of(self, command: Command) -> CommandStats:
        if self._space is not None and self._space.replaying:
            return self._replayed
        return self.by_command[command.index]

    def requested(self) -> i64:
        """How many commands have run, other than replayed ones."""
        return self.commands - self._replayed.calls

    def count_error(self, message: str) -> None:
        self.error_replies += 1
        code = message[:32].partition(" ")[0]
        if code in self.errors or len(self.errors) < _ERROR_CODE_LIMIT:
            self.errors[code] = self.errors.get(code, 0) + 1
