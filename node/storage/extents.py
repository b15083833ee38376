"""Finds where each record of an RDB file starts and ends, without judging the values in it."""

from collections.abc import Iterator
from typing import NamedTuple

from slotwise.node.rdb import format
from slotwise.node.rdb.arrays import skip_array
from slotwise.node.rdb.decode import MEMBER_EXPIRY
from slotwise.node.rdb.format import RdbError
from slotwise.node.rdb.input import Input
from slotwise.node.rdb.parser import FIRST_WITH_CHECKSUM, HINTS, version_of

# Layouts are those of `Input.ready`. Brackets stand for a count, and that many of their content.
_ENTRIES = b"(ss)nnnnnnnn"
_GROUP = b"snnn(888n)(s88(88))"
_PRODUCERS = b"nn(s(snn))nn"
_VALUES = {
    format.STRING: b"s",
    format.LIST: b"(s)",
    format.SET: b"(s)",
    format.ZSET_TEXT: b"(st)",
    format.HASH: b"(ss)",
    format.ZSET: b"(s8)",
    format.HASH_ZIPMAP: b"s",
    format.LIST_ZIPLIST: b"s",
    format.SET_INTSET: b"s",
    format.ZSET_ZIPLIST: b"s",
    format.HASH_ZIPLIST: b"s",
    format.LIST_OF_ZIPLISTS: b"(s)",
    format.STREAM_1: b"(ss)nnn(snn(888n)(s8(88)))",
    format.HASH_LISTPACK: b"s",
    format.ZSET_LISTPACK: b"s",
    format.LIST_OF_LISTPACKS: b"(ns)",
    format.STREAM_2: _ENTRIES + b"(snnn(888n)(s8(88)))",
    format.SET_LISTPACK: b"s",
    format.STREAM_3: _ENTRIES + b"(%b)" % _GROUP,
    format.HASH_EXPIRING_DRAFT: b"(nss)",
    format.HASH_LISTPACK_EXPIRING_DRAFT: b"s",
    format.HASH_EXPIRING: b"8(nss)",
    format.HASH_LISTPACK_EXPIRING: b"8s",
    format.STREAM_4: _ENTRIES + b"(%b)" % _GROUP + _PRODUCERS,
    format.STREAM_5: _ENTRIES + b"(%b(88))" % _GROUP + _PRODUCERS,
}
_OTHERS = HINTS | {
    format.AUX: b"ss",
    format.FUNCTION: b"s",
    format.DEADLINE_MS: b"8",
    format.DEADLINE_SECONDS: b"4",
}
_OPEN, _CLOSE = b"()"


class KeyExtent(NamedTuple):
    database: int
    key: bytes
    kind: int
    # Offsets in the file: of the type's byte, of the value, and of what follows that.
    start: int
    value_start: int
    end: int


class Outline:
    """Raises RdbError unless the records lead exactly to the end of the file."""

    def __init__(self, content: bytes) -> None:
        self._source = source = Input(content)
        self._require(b"9")
        self.version = source.version = version_of(source.raw(9))
        self.checksum_size = 8 if self.version >= FIRST_WITH_CHECKSUM else 0
        self._layouts = _VALUES | _OTHERS
        if self.version == format.VALKEY_VERSION:
            self._layouts[format.HASH_EXPIRING_DRAFT] = b"(ss8)"

    def extents(self) -> Iterator[KeyExtent]:
        source, database = self._source, 0
        while True:
            self._require(b"1")
            start, code = source.offset(), source.byte()
            if code == format.END:
                break
            if code == format.SELECT:
                self._require(b"n")
                database = source.length()
            elif code not in self._layouts and code != format.ARRAY:
                raise RdbError(f"record type {code} cannot be skipped")
            elif code in _OTHERS:
                self._skip(self._layouts[code])
            else:
                self._require(b"s")
                key, value_start = source.string(), source.offset()
                if code == format.ARRAY:
                    source.run_to_end(skip_array(source))
                else:
                    self._skip(self._layouts[code])
                while source.starts_with(MEMBER_EXPIRY):
                    self._skip(b"1ss")
                yield KeyExtent(database, key, code, start, value_start, source.offset())
        if source.unread() != self.checksum_size:
            raise RdbError("the records do not end with the file")

    def _skip(self, layout: bytes) -> None:
        while layout:
            plain, _, rest = layout.partition(b"(")
            self._source.skip(plain)
            if not rest:
                return
            repeated, layout = _split_at_close(rest)
            self._require(b"n")
            for _count in range(self._source.length()):
                self._skip(repeated)

    def _require(self, layout: bytes) -> None:
        self._source.run_to_end(self._source.wait(layout))


def _split_at_close(layout: bytes) -> tuple[bytes, bytes]:
    depth, position = 1, 0
    while depth:
        depth += (layout[position] == _OPEN) - (layout[position] == _CLOSE)
        position += 1
    return layout[: position - 1], layout[position:]
