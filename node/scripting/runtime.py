"""Compiles and runs scripts or functions in one Lua state, independently of the engine."""

from typing import Final

from lupa.lua51 import LuaError

from slotwise.node.scripting import bridge
from slotwise.node.scripting.program import Program
from slotwise.node.scripting.sandbox import NO_MEMORY, Sandbox
from slotwise.node.scripting.session import ScriptSession
from slotwise.node.wire.errors import CommandError, text
from slotwise.node.wire.reply import Reply

_KILLED: Final = "ERR Script killed by user with SCRIPT KILL..."


class Runtime:
    """For scripts or for functions, not both. It compiles each program when first given it."""

    def __init__(self, for_functions: bool, memory_limit: int) -> None:
        self.sandbox = Sandbox(for_functions, memory_limit)
        self._bridge = self.sandbox.bridge
        # By source, and then by name.
        self._handles: dict[bytes, dict[bytes, int]] = {}
        self._latest: Program | None = None
        self._latest_handle = 0

    def load_script(self, script: Program) -> None:
        self._handles[script.source] = {script.name: self.sandbox.compile(script.source)}

    def load_library(self, source: bytes, session: ScriptSession) -> list[Program]:
        """Only the session's `should_stop` is used."""
        registered = self.sandbox.register(source, session)
        self.forget(source)
        self._handles[source] = {function.name: handle for handle, function in registered}
        return [function for _, function in registered]

    def sources(self) -> list[bytes]:
        return list(self._handles)

    def forget(self, source: bytes) -> None:
        self._latest = None
        for handle in self._handles.pop(source, {}).values():
            self.sandbox.release(handle)

    def run(
        self,
        program: Program,
        key_count: int,
        request: list[bytes],
        session: ScriptSession,
        reply: Reply,
    ) -> bool:
        """Write the program's result to `reply`, or raise its own error as a CommandError.
        Returns False if what it wrote is the error of one of the program's commands."""
        if program is not self._latest:
            self._latest_handle, self._latest = self._handle_of(program, session), program
        self._bridge.session = session
        try:
            outcome = self._bridge.run(self._latest_handle, reply.resp3, key_count, request)
        except LuaError as error:
            outcome = self.sandbox.failure(error)
        try:
            return self._write(program, outcome, reply)
        finally:
            self._bridge.session = bridge.IDLE

    def is_reply_ignored(self) -> bool:
        return self.sandbox.is_reply_ignored(self._latest_handle)

    def _write(self, program: Program, outcome: object, reply: Reply) -> bool:
        if isinstance(outcome, int):
            reply.integer(outcome)
        elif isinstance(outcome, bytes):
            reply.bulk(outcome)
        else:
            assert isinstance(outcome, tuple)
            form: int = outcome[1]
            if form == bridge.FINAL_CALL:
                failure = self._bridge.finish(outcome, reply)
                if isinstance(failure, tuple):
                    place = f"@user_script:{outcome[0]}".encode()
                    return self._write(program, (failure[0], failure[1], place), reply)
            elif form == bridge.ENCODED:
                reply.raw(outcome[0])
            elif form == bridge.LIST:
                _write_list(outcome, reply)
            else:
                reply.error(self._counted_error(program, outcome))
                return False
        return True

    def _handle_of(self, program: Program, session: ScriptSession) -> int:
        handles = self._handles.get(program.source)
        if handles is None:
            if program.is_function:
                self.load_library(program.source, session)
            else:
                self.load_script(program)
            handles = self._handles[program.source]
        return handles[program.name]

    def _counted_error(self, program: Program, outcome: tuple[object, ...]) -> str:
        """Raises any other error. A failure is its text, its form, and perhaps its place."""
        if outcome[1] == bridge.NO_ROOM:
            self.sandbox.collect()
            raise CommandError(NO_MEMORY)
        problem, place = outcome[0], outcome[-1]
        message = text(problem.partition(b"\0")[0]) if isinstance(problem, bytes) else _KILLED
        if isinstance(place, bytes):
            message += f" script: {text(program.name)}, on {text(place)}."
        if outcome[1] != bridge.COUNTED_ERROR:
            raise CommandError(message.strip("\r\n"))
        return message


def _write_list(outcome: tuple[object, ...], reply: Reply) -> None:
    reply.array(len(outcome) - 2)
    for index in range(2, len(outcome)):
        item = outcome[index]
        if isinstance(item, bytes):
            reply.bulk(item)
        elif isinstance(item, int):
            reply.integer(item)
