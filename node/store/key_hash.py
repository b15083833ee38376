"""The hash function of the key index."""

from random import SystemRandom
from typing import Final

from librt.strings import read_i64_le
from librt.vecs import vec
from mypy_extensions import i64

_HASH_BITS: Final = 0x7FFFFFFF
_HALF: Final = 0xFFFFFFFF
_LONGEST: Final = 64
# One for each word of a key and one for the result, so that no client can choose keys that collide.
_SECRETS: Final = vec[i64]([SystemRandom().getrandbits(63) | 1 for _ in range(_LONGEST // 8 + 1)])


def key_hash(key: bytes) -> i64:
    """31 bits of the universal hash NH. Python's own hash of a short key costs four times as much,
    since compiled code must make an object of it."""
    length: i64 = len(key)
    if length > _LONGEST:
        return hash(key) & _HASH_BITS
    word: i64 = 0
    if length >= 8:
        word = read_i64_le(key, length - 8)
    else:
        for position in range(length):
            word = word << 8 | i64(key[position])
    total = length + _product(word, _SECRETS[1])
    for index in range((length - 1) >> 3):
        total += _product(read_i64_le(key, 8 * index), _SECRETS[index + 2])
    total = (total ^ total >> 29) * _SECRETS[0]
    return ((total ^ total >> 32) * _SECRETS[0] >> 33) & _HASH_BITS


def _product(word: i64, secret: i64) -> i64:
    return ((word + secret) & _HALF) * (((word >> 32) + (secret >> 31)) & _HALF)
