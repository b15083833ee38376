"""Reads and writes Lua 5.1 bytecode, as `string.dump` gives it on this platform.

An instruction is one word: the operation in bits 0-5, A in 6-13, C in 14-22 and B in 23-31.
Bx is B and C together.
"""

import struct
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum


class Op(IntEnum):
    MOVE = 0
    LOADK = 1
    GETGLOBAL = 5
    GETTABLE = 6
    SETGLOBAL = 7
    SETUPVAL = 8
    SETTABLE = 9
    LEN = 20
    JMP = 22
    EQ = 23
    LT = 24
    LE = 25
    TEST = 26
    CALL = 28
    TAILCALL = 29
    FORLOOP = 31
    FORPREP = 32
    TFORLOOP = 33
    SETLIST = 34
    VARARG = 37


Constant = bytes | float | bool | None

# Added to a constant's index where an operand may also name a register.
CONSTANT_OPERAND = 256

_JUMPS = frozenset({Op.JMP, Op.FORLOOP, Op.FORPREP})
_JUMP_BIAS = 2**17 - 1
_HEADER_SIZE = 12
_INT = struct.Struct("i")
_SIZE = struct.Struct("N")
_NUMBER = struct.Struct("d")
_SCOPE = struct.Struct("ii")
_SIGNATURE = struct.Struct("iiBBBB")
_NIL, _BOOLEAN, _FLOAT, _STRING = 0, 1, 3, 4


class TooLargeError(Exception):
    """A changed function no longer fits the format."""


def instruction(operation: Op, a: int, b: int = 0, c: int = 0) -> int:
    """Give Bx as `c`."""
    if b << 9 | c >= 2**18:
        raise TooLargeError
    return operation | a << 6 | c << 14 | b << 23


@dataclass
class Prototype:
    """A function's code. Its fields are in the order of the dump."""

    source: bytes | None
    first_line: int
    last_line: int
    upvalue_count: int
    parameter_count: int
    vararg_flags: int
    register_count: int
    code: list[int]
    constants: list[Constant]
    children: list["Prototype"]
    lines: list[int]
    # Each one's name, and the instructions at which its scope starts and ends.
    variables: list[tuple[bytes | None, int, int]]
    upvalue_names: list[bytes | None]

    def walk(self) -> Iterator["Prototype"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def instructions(self) -> Iterator[tuple[int, int, int, int, int]]:
        """Each one's index, operation, A, B and C."""
        words = enumerate(self.code)
        for index, word in words:
            operation, c = word & 0x3F, word >> 14 & 0x1FF
            yield index, operation, word >> 6 & 0xFF, word >> 23, c
            if operation == Op.SETLIST and c == 0:
                next(words)  # an operand, not an instruction

    def jumps(self) -> dict[int, int]:
        """The target of each jump, by its index."""
        return {
            index: index + 1 + (b << 9 | c) - _JUMP_BIAS
            for index, operation, _, b, c in self.instructions()
            if operation in _JUMPS
        }

    def add_constant(self, value: Constant) -> int:
        self.constants.append(value)
        return len(self.constants) - 1

    def replace(self, prologue: list[int], replacements: dict[int, list[int]]) -> None:
        """Insert a prologue, and put several instructions in place of some that are not jumps."""
        code, lines, moved = list(prologue), [self.first_line] * len(prologue), []
        for index, word in enumerate(self.code):
            moved.append(len(code))
            code += replacements.get(index, [word])
            lines += [self.lines[index]] * (len(code) - len(lines))
        moved.append(len(code))
        for index, target in self.jumps().items():
            offset = moved[target] - moved[index] - 1
            if abs(offset) > _JUMP_BIAS:
                raise TooLargeError
            code[moved[index]] = self.code[index] & 0x3FFF | offset + _JUMP_BIAS << 14
        self.code, self.lines = code, lines
        self.variables = [(name, moved[start], moved[end]) for name, start, end in self.variables]


def parse(dump: bytes) -> tuple[bytes, Prototype]:
    """The header, and the main function."""
    return dump[:_HEADER_SIZE], _Reader(dump).function()


def serialize(function: Prototype) -> bytes:
    signature = _SIGNATURE.pack(
        *(function.first_line, function.last_line, function.upvalue_count),
        *(function.parameter_count, function.vararg_flags, function.register_count),
    )
    variables = [_string(name) + _SCOPE.pack(*scope) for name, *scope in function.variables]
    return b"".join(
        [
            _string(function.source) + signature,
            _words(function.code),
            _counted([_constant(value) for value in function.constants]),
            _counted([serialize(child) for child in function.children]),
            _words(function.lines),
            _counted(variables),
            _counted([_string(name) for name in function.upvalue_names]),
        ]
    )


def _counted(pieces: list[bytes]) -> bytes:
    return _INT.pack(len(pieces)) + b"".join(pieces)


def _words(words: list[int]) -> bytes:
    return _INT.pack(len(words)) + array("I", words).tobytes()


def _string(value: bytes | None) -> bytes:
    return _SIZE.pack(0) if value is None else _SIZE.pack(len(value) + 1) + value + b"\0"


def _constant(value: Constant) -> bytes:
    if isinstance(value, bytes):
        return bytes([_STRING]) + _string(value)
    if isinstance(value, bool):
        return bytes([_BOOLEAN, value])
    return bytes([_NIL]) if value is None else bytes([_FLOAT]) + _NUMBER.pack(value)


class _Reader:
    def __init__(self, dump: bytes) -> None:
        self._dump = dump
        self._position = _HEADER_SIZE

    def function(self) -> Prototype:
        source = self._string()
        first, last, upvalues, parameters, flags, registers = self._read(_SIGNATURE)
        return Prototype(
            *(source, first, last, upvalues, parameters, flags, registers),
            code=self._words(),
            constants=[self._constant() for _ in range(self._count())],
            children=[self.function() for _ in range(self._count())],
            lines=self._words(),
            variables=[
                (self._string(), self._count(), self._count()) for _ in range(self._count())
            ],
            upvalue_names=[self._string() for _ in range(self._count())],
        )

    def _constant(self) -> Constant:
        [kind] = self._take(1)
        if kind == _STRING:
            return self._string()
        if kind == _FLOAT:
            return float(self._read(_NUMBER)[0])
        return self._take(1) != b"\0" if kind == _BOOLEAN else None

    def _words(self) -> list[int]:
        return array("I", self._take(_INT.size * self._count())).tolist()

    def _string(self) -> bytes | None:
        [size] = self._read(_SIZE)
        return self._take(size)[:-1] if size else None

    def _count(self) -> int:
        return self._read(_INT)[0]

    def _read(self, layout: struct.Struct) -> tuple[int, ...]:
        return layout.unpack(self._take(layout.size))

    def _take(self, size: int) -> bytes:
        self._position += size
        return self._dump[self._position - size : self._position]
