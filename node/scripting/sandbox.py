"""Creates a sandboxed Lua state, and serves its calls into Python other than `redis.call`."""

import hashlib
import logging
from collections.abc import Callable
from importlib.resources import files
from typing import Any

from lupa.lua51 import LuaError, LuaMemoryError, LuaRuntime

from slotwise.node.scripting import bridge, bytecode
from slotwise.node.scripting import values as item_codes
from slotwise.node.scripting.program import FLAG_NAMES, Program
from slotwise.node.scripting.session import ScriptSession
from slotwise.node.scripting.shebang import BAD_NAME, code_of
from slotwise.node.scripting.values import command_of
from slotwise.node.system import heap
from slotwise.node.wire.errors import (
    CommandError,
    encoded,
    text,
)
from slotwise.node.wire.inline import quote
from slotwise.node.wire.numbers import format_double

log = logging.getLogger(__name__)

# The files in lua/, in load order. Each can use those before it.
_MODULES = (
    *("errors", "host", "frozen", "items", "output", "binary", "bit", "struct", "cmsgpack"),
    *("json_encoder", "cjson", "random", "control", "sandbox", "replies", "api", "libraries"),
    "entries",
)
# The constants that those files share with Python.
_SHARED = {
    bridge: "STATUS ENCODED ERROR COUNTED_ERROR STOP NO_ROOM LIST ITEMS FINAL_CALL OK MOST_AT_ONCE",
    bytecode: "SELECT FINAL_CALLS",
    item_codes: "FALSE NIL JSON_NULL MAP",
}
_LOG_LEVELS = (logging.DEBUG, logging.DEBUG, logging.INFO, logging.WARNING)
_FRAME_VALUES = 32
_IDLE_GARBAGE_BYTES = 16 * 2**20

NO_MEMORY = "ERR not enough memory: the script has reached 'lua-memory-limit'"


class Sandbox:
    """Holds compiled code, which is known by a handle. Call `close` when done with it."""

    def __init__(self, for_functions: bool, memory_limit: int) -> None:
        self._for_functions = for_functions
        self._lua = LuaRuntime(
            encoding=None,
            max_memory=0,
            register_eval=False,
            register_builtins=False,
            unpack_returned_tuples=True,
            attribute_filter=_deny_attribute,
        )
        self.bridge = bridge.Bridge()
        self._registered: list[tuple[int, Program]] = []
        self._library = b""
        # The lines whose calls discard their results: by handle, and for the latest compilation.
        self._discarding_lines: dict[int, frozenset[int]] = {}
        self._latest_lines: frozenset[int] = frozenset()
        self._is_compiling = False
        # Line numbers in code from `loadstring` cannot be told from the script's own.
        self._has_loaded_code = False
        self._entries = self._load_modules()
        self.bridge.attach(self._lua, self._entries)
        self._kept_bytes = self.memory_used()
        # Whether Lua has freed much that the allocator may still hold.
        self._needs_trim = False
        self.limit_memory(memory_limit)

    def close(self) -> None:
        """Break the reference cycle between the Lua state and its Python callbacks."""
        self.limit_memory(0)
        was_large = self._needs_trim or self.memory_used() > _IDLE_GARBAGE_BYTES
        self.bridge.detach()
        del self._lua, self._entries
        if was_large:
            heap.trim()

    def memory_used(self) -> int:
        return self.bridge.memory_used()

    def limit_memory(self, limit: int) -> None:
        self.bridge.memory_limit = limit
        self._lua.set_max_memory(limit)

    def collect(self) -> None:
        self._needs_trim |= self._has_grown()
        self._clean_up(b"collect")
        self._kept_bytes = self.bridge.peak_bytes = self.memory_used()

    def collect_if_grown(self) -> None:
        """Lua collects only while it allocates, so a large script's garbage would stay. The
        operating system gets the memory back once scripts have stopped taking it again."""
        if self._has_grown():
            self.collect()
        elif self._needs_trim:
            self._needs_trim = False
            heap.trim()

    def failure(self, error: LuaError) -> tuple[Any, ...]:
        """Why a program has ended with that error: a text, its form, and perhaps its place."""
        if isinstance(error, LuaMemoryError):
            return False, bridge.NO_ROOM
        return tuple(self._clean_up(b"failure"))

    def release(self, handle: int) -> None:
        self._entries[b"release"](handle)
        self._discarding_lines.pop(handle, None)

    def is_reply_ignored(self, handle: int) -> bool:
        """During a command of that program: whether the call drops its reply unseen."""
        lines = self._discarding_lines[handle]
        if not lines or self._has_loaded_code or not self.bridge.has_room(0, _FRAME_VALUES):
            return False
        try:
            return self._entries[b"calling_line"]() in lines
        except LuaError:
            return False

    def compile(self, source: bytes) -> int:
        if not self.bridge.has_room(len(source), 1):
            self.collect()
            if not self.bridge.has_room(len(source), 1):
                raise CommandError(NO_MEMORY)
        self._is_compiling = True
        try:
            outcome = self._entries[b"compile"](code_of(source))
        except LuaError:
            self.collect()
            raise CommandError(NO_MEMORY) from None
        finally:
            self._is_compiling = False
        if isinstance(outcome, int):
            self._discarding_lines[outcome] = self._latest_lines
            return outcome
        what = "function" if self._for_functions else "script (new function)"
        raise CommandError(f"ERR Error compiling {what}: {text(outcome)}")

    def register(self, source: bytes, session: ScriptSession) -> list[tuple[int, Program]]:
        """Run a library, and return its functions with their handles."""
        handle = self.compile(source)
        self._library, self._registered, self.bridge.session = source, [], session
        try:
            self._entries[b"register"](handle)
            return self._registered
        except LuaError as error:
            failure = self.failure(error)
        finally:
            self.bridge.session = bridge.IDLE
            self._clean_up(b"end_registration")
            self.release(handle)
        if failure[1] == bridge.NO_ROOM:
            self.collect()
            raise CommandError(NO_MEMORY)
        reason = "ERR FUNCTION LOAD timeout" if failure[1] == bridge.STOP else text(failure[0])
        raise CommandError(f"ERR Error registering functions: {reason}")

    def _has_grown(self) -> bool:
        peak = max(self.memory_used(), self.bridge.peak_bytes)
        return peak > 2 * self._kept_bytes + _IDLE_GARBAGE_BYTES

    def _clean_up(self, entry: bytes) -> Any:
        """Call an entry that must finish: neither a kill nor the memory limit may stop it."""
        session, self.bridge.session = self.bridge.session, bridge.IDLE
        self._lua.set_max_memory(0)
        try:
            return self._entries[entry]()
        finally:
            self._lua.set_max_memory(self.bridge.memory_limit)
            self.bridge.session = session

    def _load_modules(self) -> dict[bytes, Callable[..., Any]]:
        exports = {
            name.encode(): getattr(module, name)
            for module, names in _SHARED.items()
            for name in names.split()
        } | {
            b"BAD_NAME": BAD_NAME.encode(),
            b"flags": FLAG_NAMES,
            b"for_functions": self._for_functions,
            b"execute": self.bridge.execute,
            b"decode_json": self.bridge.decode_json,
            b"decode_msgpack": self.bridge.decode_msgpack,
            b"should_stop": self.bridge.should_stop,
            b"service": self._serve,
        }
        host, modules = self._lua.table_from(exports, recursive=True), self._lua.table()
        for name in _MODULES:
            source = (files(__package__) / "lua" / f"{name}.lua").read_bytes()
            modules[name.encode()] = self._lua.execute(source, modules, host, name="=slotwise")
        return dict(modules[b"entries"].items())

    def _serve(self, request: bytes, *values: Any) -> tuple[object, ...]:
        """Whether Lua has room for the answer, and then the answer. It never raises."""
        try:
            answer: tuple[object, ...] = getattr(self, f"_serve_{request.decode()}")(*values)
        except Exception:
            log.exception("Internal error in a script's library")
            answer = (False, b"internal error; see the log")
        size = sum(len(value) for value in answer if isinstance(value, bytes))
        return (True, *answer) if self.bridge.has_room(size, len(answer)) else (False,)

    def _serve_revise(self, dump: bytes) -> tuple[object, ...]:
        is_script = self._is_compiling and not self._for_functions
        try:
            code, only_reads_arguments, self._latest_lines = bytecode.revise(dump, is_script)
        except bytecode.UnsafeCodeError as error:
            return False, str(error).encode()
        self._has_loaded_code |= not self._is_compiling
        return code, only_reads_arguments

    def _serve_register(
        self, handle: int, name: bytes, flags: int, description: bytes | None
    ) -> tuple[()]:
        function = Program(name, self._library, flags, True)
        function.description = description
        self._discarding_lines[handle] = self._latest_lines
        self._registered.append((handle, function))
        return ()

    def _serve_stage(self, position: int, *values: object) -> tuple[()]:
        self.bridge.staged[position - 1 :] = command_of(values)
        return ()

    def _serve_permits(self, *values: object) -> tuple[object, ...]:
        try:
            return (self.bridge.session.permits(command_of(values)),)
        except CommandError as error:
            return False, encoded(error.message.removeprefix("ERR "))

    def _serve_set_protocol(self, version: int) -> tuple[()]:
        self.bridge.session.use_resp3(version == 3)
        return ()

    def _serve_log(self, level: float, message: bytes) -> tuple[()]:
        log.log(_LOG_LEVELS[int(level)], "Script: %s", quote(message).decode())
        return ()

    def _serve_sha1(self, data: bytes) -> tuple[bytes]:
        return (sha1_name(data),)

    def _serve_format_double(self, digits: bytes) -> tuple[bytes]:
        return (format_double(float(digits)),)


def sha1_name(data: bytes) -> bytes:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest().encode()


def _deny_attribute(owner: object, name: object, is_setting: bool) -> None:
    raise AttributeError("scripts cannot reach into Python")
