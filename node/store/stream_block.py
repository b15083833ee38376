"""A run of stream entries, packed into one bytes object.

Each entry is three variable-length numbers and a body: its milliseconds since the block's first
id, its sequence number, and twice the body's length, plus one if the body holds field names as
well as values. The body is a series of strings. One that spells a whole number is twice that number
plus one; any other stands after twice its length.
"""

from __future__ import annotations

from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64, mypyc_attr, u8

from slotwise.node.store.accounting import bytes_size
from slotwise.node.wire.numbers import format_int, parse_int, write_int

# An id is one integer: its milliseconds, then 64 bits of sequence number.
MAX_PART: Final = 2**64 - 1
MAX_ID: Final = 2**128 - 1

_BLOCK_OVERHEAD: Final = 224
# Below this, a number fits an i64 with room to spare.
_SMALL: Final = 1 << 56


def format_id(entry_id: int) -> bytes:
    return spell_id(entry_id >> 64, entry_id & MAX_PART)


def spell_id(milliseconds: int, sequence: int) -> bytes:
    out = BytesWriter()
    write_int(out, milliseconds)
    out.append(0x2D)
    write_int(out, sequence)
    return out.getvalue()


@mypyc_attr(acyclic=True)
class StreamEntry:
    def __init__(self, milliseconds: int, sequence: int, fields: list[bytes]) -> None:
        self.milliseconds = milliseconds
        self.sequence = sequence
        # Names and values, alternating.
        self.fields = fields

    def id(self) -> int:
        return self.milliseconds << 64 | self.sequence


@mypyc_attr(acyclic=True)
class StreamBlock:
    """Never changed once it is made, so copies of a stream and undo records can share it."""

    def __init__(
        self,
        base: int,
        last: int,
        names: list[bytes],
        data: bytes,
        count: i64,
        added: i64,
        weight: i64,
    ) -> None:
        # The first and last ids ever added; their entries may be gone.
        self.base = base
        self.last = last
        # The field names of entries that hold only values.
        self.names = names
        self.data = data
        self.count = count
        # Entries ever added, and the bytes that Redis would have spent on them. Closing blocks
        # where Redis does makes approximate trims remove the same entries.
        self.added = added
        self.weight = weight

    def size(self) -> i64:
        return _BLOCK_OVERHEAD + bytes_size(self.data)

    def with_entry(self, entry_id: int, fields: list[bytes]) -> StreamBlock:
        shares_names = has_names(fields, self.names)
        count: i64 = len(fields)
        step = i64(2) if shares_names else i64(1)
        elapsed, sequence = (entry_id >> 64) - (self.base >> 64), entry_id & MAX_PART
        weight = 2 + _number_weight(elapsed) + _number_weight(sequence - (self.base & MAX_PART))
        weight += _number_weight(count // step + 3)
        if not shares_names:
            weight += _number_weight(count // 2)
        body = BytesWriter()
        position = step - 1
        while position < count:
            weight += _write_string(body, fields[position])
            position += step
        out = BytesWriter()
        _write_number(out, elapsed)
        _write_number(out, sequence)
        _write_number(out, 2 * len(body) + 2 - step)
        out.write(body.getvalue())
        data, weight = self.data + out.getvalue(), self.weight + weight
        return StreamBlock(
            self.base, entry_id, self.names, data, self.count + 1, self.added + 1, weight
        )

    def without(self, offset: i64, count: i64) -> StreamBlock:
        """This block less the `count` entries that start at `offset`."""
        reader = _BlockReader(self.data, offset)
        for _entry in range(count):
            reader.number()
            reader.number()
            reader.skip_body()
        data = self.data[:offset] + self.data[reader.position :]
        left = self.count - count
        return StreamBlock(self.base, self.last, self.names, data, left, self.added, self.weight)

    def without_ids(self, ids: list[int]) -> StreamBlock:
        """This block less some of its entries, given in order."""
        if len(ids) == 0:
            return self
        starts = self.offsets(0, MAX_ID, self.count) + [len(self.data)]
        gone = set(ids)
        parts = [
            self.data[starts[index] : starts[index + 1]]
            for index, entry_id in enumerate(self.ids())
            if entry_id not in gone
        ]
        data, left = b"".join(parts), len(parts)
        return StreamBlock(self.base, self.last, self.names, data, left, self.added, self.weight)

    def ids(self) -> list[int]:
        origin, reader = self.base >> 64, _BlockReader(self.data, 0)
        found: list[int] = []
        while reader.position < len(self.data):
            milliseconds = origin + reader.number()
            found.append(milliseconds << 64 | reader.number())
            reader.skip_body()
        return found

    def offsets(self, low: int, high: int, limit: int) -> list[int]:
        """Where the first `limit` entries with ids from `low` to `high` start."""
        origin = self.base >> 64
        high = min(high, self.last)
        low_elapsed, low_sequence = (low >> 64) - origin, low & MAX_PART
        high_elapsed, high_sequence = (high >> 64) - origin, high & MAX_PART
        found: list[int] = []
        reader = _BlockReader(self.data, 0)
        while reader.position < len(self.data) and len(found) < limit:
            offset = reader.position
            elapsed = reader.number()
            sequence = reader.number()
            if elapsed > high_elapsed or (elapsed == high_elapsed and sequence > high_sequence):
                break
            if elapsed > low_elapsed or (elapsed == low_elapsed and sequence >= low_sequence):
                found.append(offset)
            reader.skip_body()
        return found

    def first_id(self) -> int:
        reader = _BlockReader(self.data, 0)
        milliseconds = (self.base >> 64) + reader.number()
        return milliseconds << 64 | reader.number()

    def collect(self, offsets: list[int], into: list[StreamEntry]) -> None:
        """Append the entries that start at `offsets`."""
        origin, names, reader = self.base >> 64, self.names, _BlockReader(self.data, 0)
        for offset in offsets:
            reader.position = offset
            milliseconds = origin + reader.number()
            sequence = reader.number()
            header: i64 = reader.number()
            end = reader.position + (header >> 1)
            fields: list[bytes] = []
            while reader.position < end:
                if not header & 1:
                    fields.append(names[len(fields) >> 1])
                fields.append(reader.string())
            into.append(StreamEntry(milliseconds, sequence, fields))

    def entries(self) -> list[StreamEntry]:
        found: list[StreamEntry] = []
        self.collect(self.offsets(0, MAX_ID, self.count), found)
        return found


def empty_block(base: int, names: list[bytes]) -> StreamBlock:
    weight = 13 + _number_weight(len(names))
    for name in names:
        weight += _string_weight(name, parse_int(name))
    return StreamBlock(base, base, names, b"", 0, 0, weight)


def has_names(fields: list[bytes], names: list[bytes]) -> bool:
    if len(fields) != 2 * len(names):
        return False
    index: i64 = 0
    while index < len(names) and fields[2 * index] == names[index]:
        index += 1
    return index == len(names)


@mypyc_attr(acyclic=True)
class _BlockReader:
    def __init__(self, data: bytes, position: i64) -> None:
        self.data = data
        self.position = position

    def number(self) -> int:
        number: i64 = 0
        shift: i64 = 0
        while shift < 56:
            byte: i64 = self.data[self.position]
            self.position += 1
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
            shift += 7
        return int(number) + self.number() * _SMALL

    def string(self) -> bytes:
        header: i64 = self.number()
        if header & 1:
            return format_int(header >> 1)
        start = self.position
        self.position += header >> 1
        return self.data[start : self.position]

    def skip_body(self) -> None:
        header: i64 = self.number()
        self.position += header >> 1


def _write_number(out: BytesWriter, number: int) -> None:
    while number >= 0x80:
        out.append(u8(number & 0x7F | 0x80))
        number >>= 7
    out.append(u8(number))


def _write_string(out: BytesWriter, string: bytes) -> i64:
    """Returns its weight."""
    number = parse_int(string)
    if number is not None and 0 <= number < _SMALL:
        _write_number(out, 2 * number + 1)
    else:
        _write_number(out, 2 * len(string))
        out.write(string)
    return _string_weight(string, number)


def _number_weight(number: int) -> i64:
    if 0 <= number < 0x80:
        return 2
    magnitude = number if number >= 0 else -number - 1
    if magnitude < 0x8000:
        return 3 if magnitude < 0x1000 else 4
    if magnitude < 0x80000000:
        return 5 if magnitude < 0x800000 else 6
    return 10


def _string_weight(string: bytes, number: int | None) -> i64:
    """`number` is what the string spells, if anything."""
    if number is not None:
        return _number_weight(number)
    length: i64 = len(string)
    if length < 126:
        return length + (2 if length < 64 else 3)
    return length + (4 if length < 4096 else 7)
