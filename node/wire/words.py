"""Strings held in an array of 8-byte words. Each starts at a word, and the caller keeps its length.

Compiled code can change such an array in place and read it without making an object. Neither
`bytes` nor `bytearray` allows both.
"""

from librt.strings import BytesWriter, read_i64_le, write_i64_le
from librt.vecs import vec
from mypy_extensions import i64


def word_count(length: i64) -> i64:
    return (length + 7) >> 3


def store(words: vec[i64], start: i64, data: bytes) -> None:
    whole: i64 = len(data) >> 3
    for index in range(whole):
        words[start + index] = read_i64_le(data, 8 * index)
    if len(data) & 7:
        words[start + whole] = _last_word(data)


def matches(words: vec[i64], start: i64, data: bytes) -> bool:
    """The stored string must be as long as `data`."""
    whole: i64 = len(data) >> 3
    for index in range(whole):
        if words[start + index] != read_i64_le(data, 8 * index):
            return False
    return len(data) & 7 == 0 or words[start + whole] == _last_word(data)


def write_to(out: BytesWriter, words: vec[i64], start: i64, length: i64) -> None:
    end = len(out) + length
    for index in range(start, start + word_count(length)):
        write_i64_le(out, words[index])
    out.truncate(end)


def copy(source: vec[i64], start: i64, target: vec[i64], to: i64, count: i64) -> None:
    for index in range(count):
        target[to + index] = source[start + index]


def _last_word(data: bytes) -> i64:
    """The bytes that fill no whole word. What pads them depends only on `data`."""
    length: i64 = len(data)
    if length >= 8:
        return read_i64_le(data, length - 8) >> (64 - 8 * (length & 7))
    word: i64 = 0
    while length > 0:
        length -= 1
        word = word << 8 | i64(data[length])
    return word
