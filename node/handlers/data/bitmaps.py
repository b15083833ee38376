"""Strings as arrays of bits. Bit 0 is the highest bit of the first byte."""

from typing import Final

from librt.strings import BytesWriter, read_i64_le, write_i64_le
from mypy_extensions import i64

from slotwise.node.commands.arguments import as_int, as_int_between, syntax_error
from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.data.string_edits import text_length
from slotwise.node.store import events
from slotwise.node.store.buffer import Buffer, text_byte, text_part
from slotwise.node.wire.errors import CommandError, text
from slotwise.node.wire.numbers import parse_int

family: Final = Family("bitmap")

_READ: Final = [Keys("RO access")]
# A long string is read in parts of this many bytes, which stay in the processor's cache.
_CHUNK: Final = 16 * 1024
_ZEROS: Final = bytes(_CHUNK)
_ONES: Final = b"\xff" * _CHUNK
_OPERATIONS: Final = [b"and", b"or", b"xor", b"not", b"one", b"diff", b"diff1", b"andor"]
_AND: Final = 0
_OR: Final = 1
_XOR: Final = 2
_NOT: Final = 3
_ONE: Final = 4
# This and those after it set the first operand against the rest.
_DIFF: Final = 5
_DIFF1: Final = 6


def as_bit_offset(client: Client, arg: bytes, unit: int = 1) -> int:
    number = parse_int(arg)
    offset = -1 if number is None else number * unit
    too_far = offset >> 3 >= int(client.engine.bulk_limit) and not client.db.space.replaying
    if offset < 0 or too_far:
        raise CommandError("ERR bit offset is not an integer or out of range")
    return offset


@family.command(
    "setbit key offset <0 | 1>",
    4,
    "write denyoom",
    [Keys("RW access update")],
    summary="Set or clear a bit, and return what it was.",
)
def setbit(client: Client, args: list[bytes]) -> None:
    offset = as_bit_offset(client, args[2])
    wanted = as_int_between(args[3], 0, 1, "ERR bit is not an integer or out of range") == 1
    buffer = client.db.open_buffer(args[1])
    position, mask = offset >> 3, 0x80 >> (offset & 7)
    byte = int(buffer.byte(position))
    was_set = byte & mask != 0
    if was_set != wanted or position >= buffer.length():
        buffer.set_byte(position, byte | mask if wanted else byte & ~mask)
        client.db.changed(args[1], events.STRING, b"setbit")
    client.reply.flag(was_set)


@family.command("getbit key offset", 3, "readonly fast", _READ, summary="Read a bit.")
def getbit(client: Client, args: list[bytes]) -> None:
    offset = as_bit_offset(client, args[2])
    value = client.db.find_text(args[1])
    byte = 0 if value is None else int(text_byte(value, offset >> 3))
    client.reply.flag(byte & 0x80 >> (offset & 7) != 0)


@family.command(
    "bitcount key [start end [BYTE | BIT]]", -2, "readonly", _READ, summary="Count the set bits."
)
def bitcount(client: Client, args: list[bytes]) -> None:
    if len(args) == 3 or len(args) > 5:
        raise syntax_error()
    start, end = (as_int(args[2]), as_int(args[3])) if len(args) > 2 else (0, -1)
    unit = _as_unit(args, 4)
    value = client.db.find_text(args[1])
    count = 0
    if value is not None and not end < start < 0:
        first, stop = _bit_range(value, start, end, unit)
        while first < stop:
            edge = _chunk_end(first, stop)
            count += _count_bits(text_part(value, first >> 3, (edge + 7) >> 3), first, edge)
            first = edge
    client.reply.integer(count)


@family.command(
    "bitpos key <0 | 1> [start [end [BYTE | BIT]]]",
    -3,
    "readonly",
    _READ,
    summary="Find the first set or clear bit.",
)
def bitpos(client: Client, args: list[bytes]) -> None:
    bit = as_int(args[2])
    if bit != 0 and bit != 1:
        raise CommandError("ERR The bit argument must be 1 or 0.")
    if len(args) > 6:
        raise syntax_error()
    start = as_int(args[3]) if len(args) > 3 else 0
    unit = _as_unit(args, 5)
    end = as_int(args[4]) if len(args) > 4 else -1
    value = client.db.find_text(args[1])
    if value is None:
        client.reply.integer(-bit)
        return
    first, stop = _bit_range(value, start, end, unit)
    found = _find_bit(value, bit, first, stop)
    # With no end given, the string counts as followed by clear bits.
    is_padding = found < 0 and bit == 0 and len(args) <= 4 and first < stop
    client.reply.integer(stop if is_padding else found)


@family.command(
    "bitop <AND | OR | XOR | NOT | DIFF | DIFF1 | ANDOR | ONE> key key ...",
    -4,
    "write denyoom",
    [Keys("OW update", 2), Keys("RO access", 3, -1)],
    summary="Combine strings bit by bit, and store the result under the first key.",
)
def bitop(client: Client, args: list[bytes]) -> None:
    db, operation = client.db, args[1].lower()
    if operation not in _OPERATIONS:
        raise syntax_error()
    code = _OPERATIONS.index(operation)
    if code == _NOT and len(args) != 4:
        raise CommandError("ERR BITOP NOT must be called with a single source key.")
    if code >= _DIFF and len(args) == 4:
        name = text(operation.upper())
        raise CommandError(f"ERR BITOP {name} must be called with at least two source keys.")
    operands = [db.find_text(key) or b"" for key in args[3:]]
    length = max([text_length(operand) for operand in operands])
    result = _combined(code, operands, length)
    if len(result) == 0:
        db.delete(args[2])
    else:
        db.overwrite(args[2], Buffer(result))
        db.changed(args[2], events.STRING, b"set")
    client.reply.integer(len(result))


def read_bits(value: bytes | Buffer, first: int, stop: int) -> int:
    """The bits from `first` up to `stop` as a number. Those past the string's end are clear."""
    start, end = first >> 3, (stop + 7) >> 3
    if end - start < 8:
        number = 0
        for position in range(start, end):
            number = number << 8 | int(text_byte(value, position))
    else:
        number = int.from_bytes(text_part(value, start, end).ljust(end - start, b"\0"), "big")
    if stop & 7:
        number >>= -stop & 7
    return number & (1 << stop - first) - 1 if first & 7 else number


def _count_bits(data: bytes, first: i64, stop: i64) -> i64:
    """The set bits from `first` up to `stop`, given the bytes that hold them."""
    count = -_ones(i64(data[0]) >> 8 - (first & 7)) - _ones(i64(data[-1]) & (1 << (-stop & 7)) - 1)
    length: i64 = len(data)
    for index in range(length >> 3):
        count += _ones(read_i64_le(data, 8 * index))
    for index in range(length & ~7, length):
        count += _ones(data[index])
    return count


def _ones(bits: i64) -> i64:
    """The sign, and the other bits by the sums of pairs, then of fours, of bytes and of all."""
    sign = bits >> 63 & 1
    bits &= 0x7FFFFFFFFFFFFFFF
    bits -= bits >> 1 & 0x5555555555555555
    bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333)
    bits = (bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F
    return sign + (((bits + (bits >> 32)) & 0xFFFFFFFF) * 0x01010101 >> 24 & 0xFF)


def _as_unit(args: list[bytes], position: int) -> int:
    """How many bits an index counts."""
    unit = args[position].lower() if position < len(args) else b"byte"
    if unit != b"byte" and unit != b"bit":
        raise syntax_error()
    return 8 if unit == b"byte" else 1


def _bit_range(value: bytes | Buffer, start: int, end: int, unit: int) -> tuple[int, int]:
    """The first bit, and the one after the last."""
    length = text_length(value) * 8 // unit
    start = max(0, start + length) if start < 0 else start
    end = max(0, end + length) if end < 0 else end
    return start * unit, min(end + 1, length) * unit


def _chunk_end(first: int, stop: int) -> int:
    return min(stop, ((first >> 3) + _CHUNK) * 8)


def _find_bit(value: bytes | Buffer, bit: int, first: int, stop: int) -> int:
    barren = _ZEROS if bit else _ONES
    # Windows start small, since the bit is often near.
    window = 64
    while first < stop:
        edge = min(_chunk_end(first, stop), ((first >> 3) + window) * 8)
        window = min(window * 4, _CHUNK)
        if not barren.startswith(text_part(value, first >> 3, (edge + 7) >> 3)):
            bits = read_bits(value, first, edge)
            if bit == 0:
                bits ^= (1 << edge - first) - 1
            if bits:
                return edge - bits.bit_length()
        first = edge
    return -1


def _combined(operation: i64, operands: list[bytes | Buffer], length: int) -> bytes:
    out = BytesWriter()
    for start in range(0, length, _CHUNK):
        size = (min(_CHUNK, length - start) + 7) & ~7
        parts = [text_part(one, start, start + size).ljust(size, b"\0") for one in operands]
        for index in range(i64(size >> 3)):
            write_i64_le(out, _combined_word(operation, parts, 8 * index))
    out.truncate(length)
    return out.getvalue()


def _combined_word(operation: i64, parts: list[bytes], at: i64) -> i64:
    first = read_i64_le(parts[0], at)
    # The bits that are in all parts, in an odd number, in any but the first, and in several.
    every, odd, rest, repeated = first, first, i64(0), i64(0)
    for index in range(1, len(parts)):
        word = read_i64_le(parts[index], at)
        repeated |= (first | rest) & word
        every &= word
        odd ^= word
        rest |= word
    if operation == _AND:
        return every
    if operation == _OR:
        return first | rest
    if operation == _XOR:
        return odd
    if operation == _NOT:
        return ~first
    if operation == _ONE:
        return odd & ~repeated
    if operation == _DIFF:
        return first & ~rest
    return rest & ~first if operation == _DIFF1 else first & rest
