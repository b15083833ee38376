"""BITFIELD: strings as packed integers of any width."""

from typing import Final

from mypy_extensions import mypyc_attr

from slotwise.node.commands.arguments import as_int, syntax_error
from slotwise.node.commands.keyspec import Keys
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.bitmaps import as_bit_offset, family, read_bits
from slotwise.node.store import events
from slotwise.node.store.buffer import Buffer
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MAX, parse_int

_WIDTHS: Final = {b"get": 3, b"set": 4, b"incrby": 4, b"overflow": 2}
_UNSIGNED: Final = 2**64 - 1


@mypyc_attr(acyclic=True)
class _FieldOperation:
    """One GET, SET or INCRBY."""

    def __init__(self, client: Client, action: bytes, words: list[bytes], overflow: bytes) -> None:
        self.action = action
        self._overflow = overflow
        self._signed = words[1].startswith(b"i")
        self._width = _as_width(words[1])
        if words[2].startswith(b"#"):
            self._first = as_bit_offset(client, words[2][1:], self._width)
        else:
            self._first = as_bit_offset(client, words[2])
        self.stop = self._first + self._width
        self._operand = 0 if self.action == b"get" else as_int(words[3])
        self._lowest = -(1 << self._width - 1) if self._signed else 0

    def read(self, value: bytes | Buffer) -> int:
        return self._wrapped(read_bits(value, self._first, self.stop))

    def outcome(self, old: int) -> int | None:
        """What the field becomes; None if it would overflow and must not."""
        if self.action == b"incrby":
            wanted = old + self._operand
        else:
            wanted = self._operand if self._signed else self._operand & _UNSIGNED
        wrapped = self._wrapped(wanted)
        if wrapped == wanted or self._overflow == b"wrap":
            return wrapped
        if self._overflow == b"fail":
            return None
        highest = self._lowest + (1 << self._width) - 1
        # Redis takes a value this far below the range for one above it.
        if self.action == b"set" and highest - wanted > INT64_MAX:
            return highest
        return self._lowest if wanted < self._lowest else highest

    def replace(self, buffer: Buffer, old: int, new: int) -> None:
        flipped = ((old ^ new) & (1 << self._width) - 1) << (-self.stop & 7)
        position = (self.stop - 1) >> 3
        while flipped:
            buffer.set_byte(position, buffer.byte(position) ^ (flipped & 0xFF))
            flipped >>= 8
            position -= 1

    def _wrapped(self, number: int) -> int:
        return (number - self._lowest & (1 << self._width) - 1) + self._lowest


@family.command(
    "bitfield key [GET encoding offset | SET encoding offset integer | "
    "INCRBY encoding offset integer | OVERFLOW <WRAP | SAT | FAIL>] ...",
    -2,
    "write denyoom",
    [Keys("RW access update variable_flags")],
    summary="Read, set and add to integers, such as `u8` or `i5`, at bit offsets in a string.",
)
def bitfield(client: Client, args: list[bytes]) -> None:
    steps = _as_steps(client, args)
    length = _length_written(steps)
    if length == 0:
        _read_all(client, args[1], steps)
        return
    buffer = client.db.open_buffer(args[1])
    changed = length > buffer.length()
    if changed:
        buffer.resize(length)
    client.reply.array(len(steps))
    for step in steps:
        old = step.read(buffer)
        new = old if step.action == b"get" else step.outcome(old)
        if new is None:
            client.reply.null()
            continue
        if new != old:
            step.replace(buffer, old, new)
            changed = True
        client.reply.integer(old if step.action == b"set" else new)
    if changed:
        client.db.changed(args[1], events.STRING, b"setbit")


@family.command(
    "bitfield_ro key [GET encoding offset] ...",
    -2,
    "readonly fast",
    [Keys("RO access")],
    summary="Read integers at bit offsets in a string.",
)
def bitfield_ro(client: Client, args: list[bytes]) -> None:
    steps = _as_steps(client, args)
    if _length_written(steps) > 0:
        raise CommandError("ERR BITFIELD_RO only supports the GET subcommand")
    _read_all(client, args[1], steps)


def _read_all(client: Client, key: bytes, steps: list[_FieldOperation]) -> None:
    value = client.db.find_text(key) or b""
    client.reply.array(len(steps))
    for step in steps:
        client.reply.integer(step.read(value))


def _length_written(steps: list[_FieldOperation]) -> int:
    stop = 0
    for step in steps:
        if step.action != b"get":
            stop = max(stop, step.stop)
    return (stop + 7) >> 3


def _as_steps(client: Client, args: list[bytes]) -> list[_FieldOperation]:
    steps: list[_FieldOperation] = []
    overflow, position = b"wrap", 2
    while position < len(args):
        action = args[position].lower()
        width = _WIDTHS.get(action, 0)
        if width == 0 or position + width > len(args):
            raise syntax_error()
        if action == b"overflow":
            overflow = args[position + 1].lower()
            if overflow not in (b"wrap", b"sat", b"fail"):
                raise CommandError("ERR Invalid OVERFLOW type specified")
        else:
            steps.append(
                _FieldOperation(client, action, args[position : position + width], overflow)
            )
        position += width
    return steps


def _as_width(encoding: bytes) -> int:
    widest = 64 if encoding.startswith(b"i") else 63 if encoding.startswith(b"u") else 0
    width = parse_int(encoding[1:])
    if width is None or not 1 <= width <= widest:
        raise CommandError(
            "ERR Invalid bitfield type. Use something like i16 u8. "
            "Note that u64 is not supported but i64 is."
        )
    return width
