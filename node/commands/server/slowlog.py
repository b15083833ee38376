"""SLOWLOG."""

import math
from collections import deque

from slotwise.node.commands.arguments import as_int_between
from slotwise.node.commands.server.help import declare_help, subcommand_error
from slotwise.node.commands.server.latency import LATENCY_THRESHOLD, Latency
from slotwise.node.commands.server.redaction import redacted
from slotwise.node.commands.table import FAST, SKIP_SLOWLOG, Command, Family
from slotwise.node.config.kinds import Integer
from slotwise.node.config.settings import Setting
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.seams import STANDING_PARTS, Observer, Part
from slotwise.node.wire.numbers import INT64_MAX

family = Family("server")
family.container("slowlog", summary="See which commands were slow.")
declare_help(family, "slowlog")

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

_TRAITS = "admin loading stale request_policy:all_nodes"


class _SlowCommands(Observer):
    def ran(self, client: Client, command: Command, args: list[bytes], seconds: float) -> None:
        engine = client.engine
        engine.part(Latency).note("fast-command" if command.flags & FAST else "command", seconds)
        source = client.caller or client
        if source.id and not command.flags & SKIP_SLOWLOG:
            engine.part(SlowLog).consider(source, redacted(command, args), round(seconds * 1e6))


class SlowLog(Part):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        # Latest first, in the form of the reply.
        self.entries: deque[list[object]] = deque()
        self._next_number = 0
        engine.dispatcher.slow_observer = _SlowCommands()
        engine.config.watch(MAX_LEN, self._resize)
        engine.config.watch(SLOWER_THAN, self._set_threshold)
        engine.config.watch(LATENCY_THRESHOLD, self._set_threshold)

    def consider(self, client: Client, args: list[bytes], microseconds: int) -> None:
        if 0 <= self.engine.config[SLOWER_THAN] <= microseconds:
            when, shown = self.engine.space.now // 1000, self._shortened(args)
            self.entries.appendleft(
                [self._next_number, when, microseconds, shown, client.outlet.peer, client.name]
            )
            self._next_number += 1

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


STANDING_PARTS.append(SlowLog)


@family.command(
    "slowlog|get [count]",
    -2,
    f"{_TRAITS} nondeterministic_output",
    summary="The latest slow commands; all of them for -1.",
)
def get(client: Client, args: list[bytes]) -> None:
    if len(args) > 3:
        raise subcommand_error(args)
    error = "ERR count should be greater than or equal to -1"
    count = as_int_between(args[2], -1, INT64_MAX, error) if len(args) == 3 else 10
    entries = list(client.engine.part(SlowLog).entries)
    client.reply.value(entries if count < 0 else entries[:count])


@family.command(
    "slowlog|len",
    2,
    f"{_TRAITS} response_policy:agg_sum nondeterministic_output",
    summary="How many commands the slow log holds.",
)
def len_(client: Client, args: list[bytes]) -> None:
    client.reply.integer(len(client.engine.part(SlowLog).entries))


@family.command(
    "slowlog|reset", 2, f"{_TRAITS} response_policy:all_succeeded", summary="Empty the slow log."
)
def reset(client: Client, args: list[bytes]) -> None:
    client.engine.part(SlowLog).entries.clear()
    client.reply.ok()
