"""Which of the 16,384 hash slots a key belongs to."""

from typing import Final

from librt.strings import read_u64_be
from mypy_extensions import i64, u64

SLOT_COUNT: Final = 16384
# A proxy sends requests without keys, and all of pub/sub's channels, to this slot's primary.
HOME_SLOT: Final = 0

_OPEN_BRACE: Final = 0x7B


def key_slot(key: bytes) -> i64:
    """The CRC16 of the key, or of its hash tag if it has one, modulo the slot count."""
    if _OPEN_BRACE in key:
        key = hash_tag(key)
    length: i64 = len(key)
    # Leading zeros do not change this CRC, so the odd bytes are taken first, as one short word.
    word: u64 = 0
    position: i64 = 0
    while position < length & 7:
        word = word << 8 | u64(key[position])
        position += 1
    crc = _crc_of(word)
    while position < length:
        crc = _crc_of(crc << 48 ^ read_u64_be(key, position))
        position += 8
    return i64(crc) & (SLOT_COUNT - 1)


def _crc_of(word: u64) -> u64:
    """Divides by x^16 + x^12 + x^5 + 1. The quotient is `word` over 1 + a, where a shifts right by
    4, 11 and 16, and 1 / (1 + a) is (1 + a)(1 + a^2)(1 + a^4)(1 + a^8) within 64 bits. A table,
    as in `binascii.crc_hqx`, is several times slower: each system call evicts it from the cache."""
    word ^= word >> 4 ^ word >> 11 ^ word >> 16
    word ^= word >> 8 ^ word >> 22 ^ word >> 32
    word ^= word >> 16 ^ word >> 44
    word = (word ^ word >> 32) & 0xFFFF
    return (word << 12 ^ word << 5 ^ word) & 0xFFFF


def hash_tag(key: bytes) -> bytes:
    """The part of the key that decides its slot: the first {...} unless that is empty."""
    start = key.find(b"{") + 1
    if start:
        end = key.find(b"}", start)
        if end > start:
            return key[start:end]
    return key
