"""The hot path between Python and a Lua state: running a script, `redis.call`, and decoding."""

import logging
from typing import Any, Final

from mypy_extensions import i64

from slotwise.node.scripting.json_decoder import JsonDecoder
from slotwise.node.scripting.msgpack_decoder import MsgpackDecoder
from slotwise.node.scripting.replies import ReplyReader
from slotwise.node.scripting.session import ScriptSession
from slotwise.node.scripting.values import NoRoomError, ScriptError, command_of
from slotwise.node.wire.errors import encoded
from slotwise.node.wire.reply import Reply

log: Final = logging.getLogger(__name__)

# Strings, numbers and tables cross as they are. Other values are tagged with one of these forms.
STATUS: Final = 1
ENCODED: Final = 2
ERROR: Final = 3
# An error that INFO's errorstats has already counted.
COUNTED_ERROR: Final = 4
STOP: Final = 5
NO_ROOM: Final = 6
# The strings and numbers of a list follow the form.
LIST: Final = 7
# Items (see `values.py`) follow the form, or come before it in a table.
ITEMS: Final = 8
# A script's result is that of the command which follows. The line of the call comes first.
FINAL_CALL: Final = 9
OK: Final = 10

# The most values of a command that Lua passes at once. lupa's time grows with their square.
MOST_AT_ONCE: Final = 64

IDLE: Final = ScriptSession()

_OK: Final[object] = (False, OK)
_STOPPED: Final[object] = (False, STOP)
_FULL: Final[object] = (False, NO_ROOM)
_NO_TABLE: Final[list[object]] = [False, ITEMS]
# Lua's stack holds 8,000 values.
_MOST_ARGUMENTS: Final = 2000
# Where a request's keys start, after its command, its program and their count.
_FIRST_KEY: Final = 3
# Its slot in an array that doubles, and a string's header and slot in the table of strings.
_BYTES_PER_VALUE: Final = 100
_SPARE_BYTES: Final = 256 * 1024


class Bridge:
    def __init__(self) -> None:
        self.session = IDLE
        self.memory_limit: i64 = 0
        # The most memory that Lua was seen to hold. The owner resets it.
        self.peak_bytes: i64 = 0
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
        # A script may pass a table to `redis.call`, and lupa then takes a slot in Lua's registry.
        # Tables that are made and dropped here leave free slots, so that it never allocates one.
        tables = [lua.table() for _ in range(2 * MOST_AT_ONCE)]
        tables.clear()

    def detach(self) -> None:
        self._memory_used = self._table_from = None
        self._run = self._run_short = self._run_with_tables = None

    def memory_used(self) -> i64:
        memory_used = self._memory_used
        used: i64 = memory_used()
        if used > self.peak_bytes:
            self.peak_bytes = used
        return used

    def has_room(self, size: i64, values: i64) -> bool:
        """Ask before handing Lua anything but a number or boolean: lupa does not survive a
        refused allocation there. Any of them may double Lua's stack or its table of strings."""
        wanted = size + values * _BYTES_PER_VALUE + _SPARE_BYTES
        return 2 * self.memory_used() + wanted <= self.memory_limit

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

    def finish(self, call: tuple[object, ...], out: Reply) -> object:
        """Runs the command of a FINAL_CALL. Returns None, or how the script has failed."""
        try:
            if self.session.should_stop():
                return _STOPPED
            reply = self.session.execute(command_of(call, 2))
        except Exception as error:
            return _failure(error)
        if reply[0] == 0x2D:  # -
            return reply[1:-2], COUNTED_ERROR
        self._reader.relay(reply, out)
        return None

    # Lua calls the methods below, so they never raise.

    def execute(self, *values: object) -> object:
        """Runs `redis.call`. With no values it runs `staged`."""
        try:
            if self.session.should_stop():
                return _STOPPED
            args = command_of(values)
            if len(args) == 0:
                args, self.staged = self.staged, []
            return self._reply_for_lua(self.session.execute(args))
        except Exception as error:
            return self._failure_for_lua(error)

    def decode_json(self, text: bytes, most_depth: int, takes_c_numbers: bool) -> object:
        try:
            items = JsonDecoder(text, takes_c_numbers).decode(most_depth, self._most_items())
            return self._items_for_lua(items, len(text))
        except Exception as error:
            return self._failure_for_lua(error)

    def decode_msgpack(self, data: bytes, limit: int) -> object:
        """The items end with how many values they stand for, and how many bytes those took."""
        try:
            decoder = MsgpackDecoder(data)
            items = decoder.decode(limit, self._most_items())
            items.append(decoder.count)
            items.append(decoder.position)
            return self._items_for_lua(items, len(data))
        except Exception as error:
            return self._failure_for_lua(error)

    def should_stop(self) -> bool:
        try:
            self.memory_used()
            return self.session.should_stop()
        except Exception:
            log.exception("Internal error while watching a script")
            return False

    def _most_items(self) -> i64:
        return self.memory_limit // _BYTES_PER_VALUE

    def _reply_for_lua(self, reply: bytes) -> object:
        kind: i64 = reply[0]
        if kind == 0x2B or kind == 0x2D:  # + -
            if reply == b"+OK\r\n":
                return _OK
            if not self.has_room(len(reply), 1):
                return _FULL
            return reply[1:-2], STATUS if kind == 0x2B else COUNTED_ERROR
        items = self._reader.items(reply)
        if kind == 0x3A or (kind == 0x24 and len(items) == 2):  # an integer, or a null string
            return items[0]
        if kind != 0x24 and not self._reader.is_flat:
            return self._items_for_lua(items, len(reply))
        if not self.has_room(len(reply), len(items)):
            return _FULL
        if kind == 0x24:
            return items[0]
        if len(items) > _MOST_ARGUMENTS:
            return self._table_from(items[2:])
        items[1] = LIST
        return tuple(items)

    def _items_for_lua(self, items: list[object], size: i64) -> object:
        if not self.has_room(size, len(items)):
            return _FULL
        if len(items) > _MOST_ARGUMENTS:
            return self._table_from(items), ITEMS
        return tuple(_NO_TABLE + items)

    def _failure_for_lua(self, error: Exception) -> object:
        failure = _failure(error)
        return failure if self.has_room(0, 1) else _FULL


def _failure(error: Exception) -> object:
    if isinstance(error, NoRoomError):
        return _FULL
    if isinstance(error, ScriptError):
        return encoded(error.message), ERROR
    log.error("Internal error in a script's call", exc_info=error)
    return b"ERR internal error in a script's call; see the log", COUNTED_ERROR
