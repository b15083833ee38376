"""HyperLogLog sketches, which are strings in Redis's format.

A 16-byte header ("HYLL", the form, three spare bytes and a cached count) precedes 16,384
registers. The dense form packs each into six bits. The sparse form is a series of runs:
00xxxxxx and 01xxxxxx xxxxxxxx are zeros, and 1vvvvvxx is up to four registers of one value.
Lengths and values are stored less one.
"""

import math
from typing import Final

from librt.strings import BytesWriter, read_u64_le
from librt.vecs import vec
from mypy_extensions import i64, u8, u64

from slotwise.node.store.buffer import Buffer
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MIN

REGISTERS: Final = 16384
HEADER: Final = 16
EMPTY: Final = b"HYLL\x01" + bytes(11) + b"\x7f\xff"
# Where the cached count is. Its top bit marks it as stale.
CACHE: Final = 8

_FORM: Final = 4
_DENSE_LENGTH: Final = HEADER + REGISTERS * 6 // 8
_INDEX_BITS: Final = 14
_TOP_RANK: Final = 64 - _INDEX_BITS + 1
_TOP_SPARSE_RANK: Final = 32
_LONGEST_VALUE_RUN: Final = 4
_RUNS_MERGED: Final = 5
_BYTES: Final = [bytes([code]) for code in range(256)]
_ALPHA: Final = 0.721347520444481703680
_SEED: Final[u64] = 0xADC83B19
_MULTIPLIER: Final[u64] = 0xC6A4A7935BD1E995
# Compiled, u64 wraps by itself. Interpreted, it is a plain int.
_WORD: Final[u64] = 0xFFFFFFFFFFFFFFFF


def is_sketch(header: bytes, length: int) -> bool:
    if length < HEADER or not header.startswith(b"HYLL"):
        return False
    return length == _DENSE_LENGTH if is_dense(header) else header[_FORM] == 1


def is_dense(header: bytes) -> bool:
    return header[_FORM] == 0


def cached_count(header: bytes) -> int:
    """Negative if it is stale."""
    return -1 if header[HEADER - 1] >= 0x80 else int(read_u64_le(header, CACHE))


def mark_stale(sketch: Buffer) -> None:
    sketch.set_byte(HEADER - 1, sketch.byte(HEADER - 1) | 0x80)


def observe(element: bytes) -> tuple[i64, i64]:
    """An element's register, and the least that the register must then hold."""
    hashed = _murmur64a(element)
    index = i64(hashed & (REGISTERS - 1))
    hashed >>= _INDEX_BITS
    rank: i64 = 1
    while rank < _TOP_RANK and hashed & 1 == 0:
        hashed >>= 1
        rank += 1
    return index, rank


def raise_dense(sketch: Buffer, index: i64, rank: i64) -> bool:
    """Raise a register to `rank`, and say whether it was lower."""
    position, shift = HEADER + (index * 6 >> 3), index * 6 & 7
    pair = sketch.byte(position) | sketch.byte(position + 1) << 8
    if pair >> shift & 63 >= rank:
        return False
    pair = pair & ~(63 << shift) | rank << shift
    sketch.set_byte(position, pair & 0xFF)
    if shift > 2:
        sketch.set_byte(position + 1, pair >> 8)
    return True


def raise_sparse(data: bytes, index: i64, rank: i64, limit: i64) -> bytes | None:
    """`data` with a register raised to `rank`; the same object if it was no lower. None if the
    result must be dense, because the sparse form cannot hold it in `limit` bytes."""
    if rank > _TOP_SPARSE_RANK:
        return None
    previous: i64 = HEADER
    position: i64 = HEADER
    # Most runs have one byte. Passing those without a call takes a third of the time.
    while True:
        code: i64 = data[position] if position < len(data) else 0x40
        length, width = (code & 3) + 1 if code >= 0x80 else code + 1, i64(1)
        if code >> 6 == 1:
            _, length, width = run_at(data, position)
        if index < length:
            break
        index -= length
        previous = position
        position += width
    value = run_at(data, position)[0]
    if value >= rank:
        return data
    pieces = _run(value, index) + _run(rank, 1) + _run(value, length - index - 1)
    growth = len(pieces) - width
    if growth > 0 and len(data) + growth > limit:
        return None
    return _merged_runs(data[:position] + pieces + data[position + width :], previous)


def run_at(data: bytes, position: i64) -> tuple[i64, i64, i64]:
    """A sparse run's value, its length in registers and its width in bytes."""
    if position >= len(data):
        raise _corrupt()
    code: i64 = data[position]
    if code >= 0x80:
        return (code >> 2 & 31) + 1, (code & 3) + 1, 1
    if code < 0x40:
        return 0, code + 1, 1
    if position + 1 == len(data):
        raise _corrupt()
    low: i64 = data[position + 1]
    return 0, ((code & 63) << 8 | low) + 1, 2


class Registers:
    """The union of some sketches, with a byte for each register."""

    def __init__(self) -> None:
        self.ranks = BytesWriter()
        self.ranks.write(bytes(REGISTERS))

    def merge(self, data: bytes) -> None:
        if is_dense(data):
            self._merge_dense(data)
        else:
            self._merge_sparse(data)

    def used(self) -> list[int]:
        """The registers that are not zero."""
        ranks = self.ranks.getvalue()
        found: list[int] = []
        for start in range(0, i64(REGISTERS), 8):
            if read_u64_le(ranks, start) != 0:
                found += [int(index) for index in range(start, start + 8) if ranks[index] > 0]
        return found

    def packed(self, header: bytes) -> bytes:
        """The dense form, with the cached count of `header`."""
        ranks, out = self.ranks, BytesWriter()
        out.write(b"HYLL\0" + header[_FORM + 1 : HEADER])
        index: i64 = 0
        while index < REGISTERS:
            bits = i64(ranks[index]) | i64(ranks[index + 1]) << 6
            bits |= i64(ranks[index + 2]) << 12 | i64(ranks[index + 3]) << 18
            out.append(bits & 0xFF)
            out.append(bits >> 8 & 0xFF)
            out.append(bits >> 16)
            index += 4
        return out.getvalue()

    def estimate(self) -> int:
        """By Otmar Ertl, "New cardinality estimation algorithms for HyperLogLog sketches"."""
        tally = vec[i64]([0] * 64)
        ranks = self.ranks.getvalue()
        for start in range(0, i64(REGISTERS), 8):
            if read_u64_le(ranks, start) == 0:
                tally[0] += 8
            else:
                for index in range(start, start + 8):
                    tally[i64(ranks[index])] += 1
        size = float(REGISTERS)
        weight = size * _tau((size - float(tally[_TOP_RANK])) / size)
        for rank in range(_TOP_RANK - 1, 0, -1):
            weight = (weight + float(tally[rank])) * 0.5
        weight += size * _sigma(float(tally[0]) / size)
        count = _ALPHA * size * size / weight if weight > 0.0 else math.inf
        if count >= -float(INT64_MIN):
            # Only registers written by hand get here. This is what Redis answers for them.
            return INT64_MIN
        whole = math.floor(count)
        return whole + 1 if count - float(whole) >= 0.5 else whole

    def _merge_dense(self, data: bytes) -> None:
        ranks = self.ranks
        index: i64 = 0
        position: i64 = HEADER
        while index < REGISTERS:
            bits = i64(data[position]) | i64(data[position + 1]) << 8
            bits |= i64(data[position + 2]) << 16
            for place in range(index, index + 4):
                ranks[place] = max(ranks[place], u8(bits & 63))
                bits >>= 6
            index += 4
            position += 3

    def _merge_sparse(self, data: bytes) -> None:
        ranks = self.ranks
        index: i64 = 0
        position: i64 = HEADER
        while position < len(data):
            value, length, width = run_at(data, position)
            if index + length > REGISTERS:
                raise _corrupt()
            if value > 0:
                for place in range(index, index + length):
                    ranks[place] = max(ranks[place], u8(value))
            index += length
            position += width
        if index != REGISTERS:
            raise _corrupt()


def as_dense(data: bytes) -> bytes:
    registers = Registers()
    registers.merge(data)
    return registers.packed(data)


def _run(value: i64, length: i64) -> bytes:
    if length == 0:
        return b""
    if value > 0:
        return _BYTES[0x80 | (value - 1) << 2 | length - 1]
    if length <= 64:
        return _BYTES[length - 1]
    return _BYTES[0x40 | (length - 1) >> 8] + _BYTES[(length - 1) & 0xFF]


def _merged_runs(data: bytes, position: i64) -> bytes:
    """Join equal neighbours among a few runs; just as far as Redis looks, to get its bytes."""
    for _ in range(_RUNS_MERGED):
        if position + 1 >= len(data):
            break
        value, length, width = run_at(data, position)
        if value > 0 and data[position + 1] >> 2 == data[position] >> 2:
            length += run_at(data, position + 1)[1]
            if length <= _LONGEST_VALUE_RUN:
                data = data[:position] + _run(value, length) + data[position + 2 :]
                continue
        position += width
    return data


def _murmur64a(data: bytes) -> u64:
    length: i64 = len(data)
    state = _SEED ^ (u64(length) * _MULTIPLIER & _WORD)
    position: i64 = 0
    while position + 8 <= length:
        word = read_u64_le(data, position) * _MULTIPLIER & _WORD
        word = (word ^ word >> 47) * _MULTIPLIER & _WORD
        state = (state ^ word) * _MULTIPLIER & _WORD
        position += 8
    if position < length:
        for place in range(position, length):
            state ^= u64(data[place]) << u64(8 * (place - position))
        state = state * _MULTIPLIER & _WORD
    state = (state ^ state >> 47) * _MULTIPLIER & _WORD
    return state ^ state >> 47


def _sigma(share: float) -> float:
    if share == 1.0:
        return math.inf
    total, before, scale = share, -1.0, 1.0
    while total != before:
        share *= share
        before, total = total, total + share * scale
        scale *= 2.0
    return total


def _tau(share: float) -> float:
    if share == 0.0 or share == 1.0:
        return 0.0
    total, before, scale = 1.0 - share, -1.0, 1.0
    while total != before:
        share = math.sqrt(share)
        scale *= 0.5
        before, total = total, total - (1.0 - share) * (1.0 - share) * scale
    return total / 3.0


def _corrupt() -> CommandError:
    return CommandError("INVALIDOBJ Corrupted HLL object detected")
