"""The hot path between Python and a Lua state: running a script, and `redis.call`."""

import logging
from typing import Any, Final

from mypy_extensions import i64

from slotwise.node.scripting.session import ScriptSession
from slotwise.node.scripting.values import ReplyReader, command_of

log: Final = logging.getLogger(__name__)

# Strings, numbers and tables cross as they are. Other values are tagged with one of these forms.
STATUS: Final = 1
ENCODED: Final = 2
ERROR: Final = 3
# An error that INFO's errorstats has already counted.
COUNTED_ERROR: Final = 4
STOP: Final = 5
NO_ROOM: Final = 6
# The items follow the form.
LIST: Final = 7

IDLE: Final = ScriptSession()

_OK: Final[object] = (b"OK", STATUS)
_STOPPED: Final[object] = (False, STOP)
_FULL: Final[object] = (False, NO_ROOM)
# Lua's stack holds 8,000 values.
_MOST_ARGUMENTS: Final = 2000
# Where a request's keys start, after its command, its program and their count.
_FIRST_KEY: Final = 3
_BYTES_PER_VALUE: Final = 200
_SPARE_BYTES: Final = 256 * 1024


class Bridge:
    def __init__(self) -> None:
        self.session = IDLE
        self.memory_limit: i64 = 0
        # A command too long for one call arrives here in pieces.
        self.staged: list[bytes] = []
        self._reader = ReplyReader()
        self._memory_used: Any = None
        self._table_from: Any = None
        self._run: Any = None
        self._run_short: Any = None
        self._run_with_tables: Any = None

    def attach(self, lua: Any, entries: dict[bytes, Any]) -> None:
        self._memory_used, self._table_from = lua.get_memory_used, lua.table_from
        self._run, self._run_with_tables = entries[b"run"], entries[b"run_with_tables"]
        self._run_short = entries[b"run_short"]

    def detach(self) -> None:
        self._memory_used = self._table_from = None
        self._run = self._run_short = self._run_with_tables = None

    def has_room(self, size: i64, values: i64) -> bool:
        """Ask before handing Lua anything but a number or boolean: lupa does not survive a
        refused allocation there. Any of them may double Lua's stack or its table of strings."""
        memory_used = self._memory_used
        used: i64 = memory_used()
        return 2 * used + size + values * _BYTES_PER_VALUE + _SPARE_BYTES <= self.memory_limit

    def run(self, handle: int, resp3: bool, key_count: int, request: list[bytes]) -> object:
        """The outcome of a program, given the request that names it."""
        size: i64 = 0
        for index in range(_FIRST_KEY, len(request)):
            size += len(request[index])
        count = len(request) - _FIRST_KEY
        if not self.has_room(size, count):
            return _FULL
        if key_count == 1 and count <= 5:
            run = self._run_short
            # Explicit arguments save building a list for the commonest calls.
            if count == 1:
                return run(handle, resp3, request[3])
            if count == 2:
                return run(handle, resp3, request[3], request[4])
            return run(handle, resp3, *request[_FIRST_KEY:])
        run, values = self._run, request[_FIRST_KEY:]
        if len(values) <= _MOST_ARGUMENTS:
            return run(handle, resp3, key_count, *values)
        keys, rest = self._table_from(values[:key_count]), self._table_from(values[key_count:])
        return self._run_with_tables(handle, resp3, keys, rest)

    def execute(self, *values: object) -> object:
        """Runs `redis.call`. Lua calls this, so it never raises. With no values it runs
        `staged`."""
        try:
            if self.session.should_stop():
                return _STOPPED
            args = command_of(values)
            if len(args) == 0:
                args, self.staged = self.staged, []
            return self._for_lua(self.session.execute(args))
        except Exception:
            log.exception("Internal error in a script's command")
            return b"ERR internal error in a script's command; see the log", COUNTED_ERROR

    def should_stop(self) -> bool:
        """Lua calls this, so it never raises."""
        try:
            return self.session.should_stop()
        except Exception:
            log.exception("Internal error while watching a script")
            return False

    def _for_lua(self, reply: bytes) -> object:
        kind: i64 = reply[0]
        if kind == 0x2B or kind == 0x2D:  # + -
            if not self.has_room(len(reply), 1):
                return _FULL
            if reply == b"+OK\r\n":
                return _OK
            return reply[1:-2], STATUS if kind == 0x2B else COUNTED_ERROR
        value = self._reader.read(reply)
        if kind == 0x3A or value is False:  # :
            return value
        if not self.has_room(len(reply), self._reader.count):
            return _FULL
        if isinstance(value, list) and self._reader.is_flat and len(value) <= _MOST_ARGUMENTS:
            return (False, LIST, *value)
        is_table = isinstance(value, (list, dict))
        return self._table_from(value, recursive=True) if is_table else value
