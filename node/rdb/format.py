"""The numbers and names of the RDB format."""

from typing import Final

import anycrc
from mypy_extensions import mypyc_attr

# The versions that Redis 5, 7.2, 7.4 and 8.8 write.
BASE_VERSION: Final = 9
STREAM_VERSION: Final = 11
FIELD_EXPIRY_VERSION: Final = 12
NEWEST_VERSION: Final = 14
# Valkey shares Redis's versions up to 11, then has its own.
VALKEY_VERSION: Final = 80

STRING: Final = 0
LIST: Final = 1
SET: Final = 2
ZSET_TEXT: Final = 3
HASH: Final = 4
ZSET: Final = 5
MODULE_DRAFT: Final = 6
MODULE: Final = 7
HASH_ZIPMAP: Final = 9
LIST_ZIPLIST: Final = 10
SET_INTSET: Final = 11
ZSET_ZIPLIST: Final = 12
HASH_ZIPLIST: Final = 13
LIST_OF_ZIPLISTS: Final = 14
STREAM_1: Final = 15
HASH_LISTPACK: Final = 16
ZSET_LISTPACK: Final = 17
LIST_OF_LISTPACKS: Final = 18
STREAM_2: Final = 19
SET_LISTPACK: Final = 20
STREAM_3: Final = 21
# Valkey gives this number to its own hash with expiring fields.
HASH_EXPIRING_DRAFT: Final = 22
HASH_LISTPACK_EXPIRING_DRAFT: Final = 23
HASH_EXPIRING: Final = 24
HASH_LISTPACK_EXPIRING: Final = 25
STREAM_4: Final = 26
STREAM_5: Final = 27
ARRAY: Final = 28

# Redis 8.10's hashes that share a template of field names: four value types and an opcode.
_HASH_TEMPLATES: Final = (29, 30, 31, 32, 242)

# Valkey gives this number to a slot import in progress.
KEY_METADATA: Final = 243
SLOT_INFO: Final = 244
FUNCTION: Final = 245
FUNCTION_DRAFT: Final = 246
MODULE_AUX: Final = 247
IDLE: Final = 248
FREQUENCY: Final = 249
AUX: Final = 250
RESIZE: Final = 251
DEADLINE_MS: Final = 252
DEADLINE_SECONDS: Final = 253
SELECT: Final = 254
END: Final = 255
# New opcodes count down, and new value types up.
LOWEST_OPCODE: Final = 128

# The first byte of a length, or of a string that is not stored as it is.
LENGTH_32: Final = 0x80
LENGTH_64: Final = 0x81
INTEGER_8: Final = 0xC0
INTEGER_16: Final = 0xC1
INTEGER_32: Final = 0xC2
COMPRESSED: Final = 0xC3

# Flags of an entry in a stream's listpack.
ENTRY_DELETED: Final = 1
ENTRY_SHARES_NAMES: Final = 2

# Our own aux fields, which Redis skips. The first holds a command that rebuilds state other than
# keys. The second holds member deadlines for the set or sorted set just before it.
STATE_FIELD: Final = b"slotwise-state-1"
MEMBER_EXPIRY_FIELD: Final = b"slotwise-member-expiry-1"

_CRC: Final = anycrc.Model("CRC64-REDIS")


@mypyc_attr(native_class=False)
class RdbError(Exception):
    """Damaged or unsupported input. The message is one line for the operator."""


def checksum(data: bytes | memoryview, so_far: int = 0) -> int:
    crc: int = _CRC.calc(data, so_far)
    return crc


def is_readable(version: int) -> bool:
    """Redis gives each new form a new number, so a later version reads as far as those are known.
    Beyond Valkey's first version, there is no telling whose numbers they are."""
    return version <= VALKEY_VERSION


def unknown_code(code: int, version: int) -> RdbError:
    """For a value type or opcode."""
    if version <= NEWEST_VERSION or version == VALKEY_VERSION:
        return RdbError(f"value type {code} is unknown")
    name = " (a hash template)" if code in _HASH_TEMPLATES else ""
    return RdbError(f"type or opcode {code}{name} of RDB version {version} is not supported")


def quoted(raw: bytes) -> str:
    """A name from the input, safe to put in a message."""
    return repr(raw[:100])[1:]
