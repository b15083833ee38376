"""Checks and patches a script's Lua 5.1 bytecode before it is loaded."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

# Lua 5.1.5 reserves no stack for the named parameters that a call of a vararg function leaves out
# (CVE-2014-5461). Seven slots are always spare, and calling a metamethod may take four of them.
MOST_NAMED_WITH_VARARGS = 3

_HEADER_SIZE = 12
_INT = struct.Struct("i")
_SIZE = struct.Struct("N")
_SIGNATURE = struct.Struct("iiBBBB")
_GETGLOBAL, _GETTABLE, _LEN, _CALL, _TAILCALL, _TFORLOOP, _SETLIST = 5, 6, 20, 28, 29, 33, 34
# The jump, the comparisons, and the stores into tables: their first operand is not a destination.
_KEEP_REGISTERS = frozenset({7, 8, 9, 22, 23, 24, 25, 26})
_CONSTANT_SIZES = {0: 0, 1: 1, 3: 8}
_ARGUMENT_TABLES = frozenset({b"KEYS", b"ARGV"})
# Each of these leads to any global.
_GLOBALS_ACCESSORS = frozenset({b"_G", b"load", b"loadstring"})


class UnsafeCodeError(Exception):
    pass


class Revision(NamedTuple):
    code: bytes
    # Whether it does nothing with KEYS and ARGV but read their items and length.
    only_reads_arguments: bool
    # The lines on which every call is a statement, whose results are dropped.
    discarding_lines: frozenset[int]


def revise(dump: bytes) -> Revision:
    """Turn tail calls of library functions into plain calls. Our libraries are written in Lua,
    so `return redis.call(...)` would otherwise lose the line that its error must name."""
    reviser = _Reviser(dump)
    reviser.visit_function(is_main=True)
    discarding = frozenset(line for line, uses_result in reviser.calls.items() if not uses_result)
    return Revision(bytes(reviser.data), reviser.only_reads_arguments, discarding)


class _Reviser:
    def __init__(self, dump: bytes) -> None:
        self.data = bytearray(dump)
        self.only_reads_arguments = True
        # By line: whether a call there keeps a result.
        self.calls: dict[int, bool] = {}
        self._position = _HEADER_SIZE

    def visit_function(self, is_main: bool) -> None:
        self._string()
        line, _, _, named, has_varargs, _ = self._read(_SIGNATURE)
        if has_varargs and named > MOST_NAMED_WITH_VARARGS:
            raise UnsafeCodeError(
                f"function at line {line} has more than {MOST_NAMED_WITH_VARARGS} "
                "parameters before '...'"
            )
        code = self._take(_INT.size * self._count()).cast("I")
        constants = [self._constant() for _ in range(self._count())]
        _revise_code(code, is_main)
        self.only_reads_arguments &= _only_reads_arguments(code, constants)
        for _ in range(self._count()):
            self.visit_function(is_main=False)
        self._note_calls(code, self._take(_INT.size * self._count()).cast("i"))
        for _ in range(self._count()):
            self._string()
            self._take(2 * _INT.size)
        for _ in range(self._count()):
            self._string()

    def _note_calls(self, code: memoryview, lines: memoryview) -> None:
        for index, instruction in _instructions(code):
            operation, line = instruction & 0x3F, lines[index]
            if operation in (_CALL, _TAILCALL, _TFORLOOP):
                is_statement = operation == _CALL and instruction >> 14 & 0x1FF == 1
                self.calls[line] = self.calls.get(line, False) or not is_statement

    def _constant(self) -> bytes | None:
        """Its text, if it is a string."""
        [kind] = self._take(1)
        if kind in _CONSTANT_SIZES:
            self._take(_CONSTANT_SIZES[kind])
            return None
        return bytes(self._string()[:-1])

    def _string(self) -> memoryview:
        return self._take(self._read(_SIZE)[0])

    def _count(self) -> int:
        return self._read(_INT)[0]

    def _read(self, layout: struct.Struct) -> tuple[int, ...]:
        return layout.unpack(self._take(layout.size))

    def _take(self, size: int) -> memoryview:
        self._position += size
        return memoryview(self.data)[self._position - size : self._position]


def _revise_code(code: memoryview, is_main: bool) -> None:
    """Other tail calls may be recursion that relies on them. The main chunk cannot recur."""
    from_globals: set[int] = set()
    for index, instruction in _instructions(code):
        operation, register = instruction & 0x3F, instruction >> 6 & 0xFF
        if operation == _TAILCALL and (is_main or register in from_globals):
            code[index] = instruction - _TAILCALL + _CALL
        if operation == _GETGLOBAL or (
            operation == _GETTABLE and instruction >> 23 in from_globals
        ):
            from_globals.add(register)
        elif operation not in _KEEP_REGISTERS:
            from_globals.discard(register)


def _only_reads_arguments(code: memoryview, constants: list[bytes | None]) -> bool:
    """Whether every load of KEYS or ARGV is at once overwritten by an index or length of it."""
    for index, instruction in _instructions(code):
        name = constants[instruction >> 14] if instruction & 0x3F == _GETGLOBAL else None
        if name in _GLOBALS_ACCESSORS:
            return False
        if name in _ARGUMENT_TABLES:
            use, register = code[index + 1], instruction >> 6 & 0xFF
            is_read = use & 0x3F in (_GETTABLE, _LEN)
            if not (is_read and use >> 6 & 0xFF == use >> 23 == register):
                return False
    return True


def _instructions(code: memoryview) -> Iterator[tuple[int, int]]:
    words = enumerate(code)
    for index, instruction in words:
        yield index, instruction
        if instruction & 0x3F == _SETLIST and instruction >> 14 & 0x1FF == 0:
            next(words)  # an operand, not an instruction
