"""The payloads of DUMP and FUNCTION DUMP: RDB records, then a footer of version and checksum."""

from typing import Final

from slotwise.node.rdb import format
from slotwise.node.rdb.decode import read_value
from slotwise.node.rdb.encode import type_of, version_for, write_value
from slotwise.node.rdb.format import RdbError
from slotwise.node.rdb.input import Input, Reading
from slotwise.node.rdb.output import Output
from slotwise.node.store.value import Stored
from slotwise.node.wire.errors import CommandError

_FOOTER_SIZE: Final = 10
_FUNCTION_VERSION: Final = 10
_BAD_FOOTER: Final = "ERR DUMP payload version or checksum are wrong"
_BAD_FORMAT: Final = "ERR Bad data format"


def dump_value(value: Stored, compress: bool) -> bytes:
    out = Output(compress)
    kind = type_of(value)
    out.byte(kind)
    for _ in write_value(out, value):
        pass
    return with_footer(out, version_for(kind))


def restore_value(payload: bytes, room: int) -> Stored:
    """Raises CommandError, also if decompression would yield more than `room` bytes."""
    source = _without_footer(payload)
    source.room = room
    kind = source.byte()
    value: Stored
    try:
        if kind == format.STRING:
            source.run_to_end(source.wait(b"s"))
            value = source.string()
        else:
            value, reading = read_value(source, kind)
            source.run_to_end(reading)
    except RdbError as error:
        if source.room < 0:
            raise CommandError("ERR the value exceeds proto-max-bulk-len uncompressed") from None
        is_foreign = kind in (format.MODULE, format.MODULE_DRAFT) or (
            kind > format.ARRAY and source.version > format.NEWEST_VERSION
        )
        raise CommandError(f"{_BAD_FORMAT}: {error}" if is_foreign else _BAD_FORMAT) from None
    if source.unread() < _FOOTER_SIZE or (
        not isinstance(value, bytes) and value.should_delete_key()
    ):
        raise CommandError(_BAD_FORMAT)
    return value


def dump_functions(codes: list[bytes]) -> bytes:
    out = Output(True)
    for code in codes:
        out.function(code)
    return with_footer(out, _FUNCTION_VERSION)


def restore_functions(payload: bytes) -> list[bytes]:
    """The libraries' code. Raises CommandError."""
    source = Input(payload[:-_FOOTER_SIZE], _without_footer(payload).version)
    codes: list[bytes] = []
    try:
        source.run_to_end(_read_functions(source, codes))
    except RdbError:
        raise CommandError("ERR can not read data type") from None
    return codes


def _read_functions(source: Input, codes: list[bytes]) -> Reading:
    while source.unread():
        code = source.byte()
        if code == format.FUNCTION_DRAFT:
            raise CommandError("ERR Pre-GA function format not supported")
        if code != format.FUNCTION:
            raise CommandError("ERR given type is not a function")
        yield from source.wait(b"s")
        codes.append(source.string())


def with_footer(out: Output, version: int) -> bytes:
    out.raw(version.to_bytes(2, "little"))
    body = out.take()
    return body + format.checksum(body).to_bytes(8, "little")


def _without_footer(payload: bytes) -> Input:
    version = int.from_bytes(payload[-_FOOTER_SIZE:-8], "little")
    if len(payload) < _FOOTER_SIZE or not format.is_readable(version):
        raise CommandError(_BAD_FOOTER)
    if format.checksum(memoryview(payload)[:-8]) != int.from_bytes(payload[-8:], "little"):
        raise CommandError(_BAD_FOOTER)
    return Input(payload, version)
