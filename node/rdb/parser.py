"""Parses an RDB file that arrives in chunks, a bounded step at a time."""

import re
from typing import Final

from mypy_extensions import i64, mypyc_attr

from slotwise.node.rdb import format
from slotwise.node.rdb.decode import module_name, read_value
from slotwise.node.rdb.format import RdbError, quoted
from slotwise.node.rdb.input import Input, Reading
from slotwise.node.store.value import Stored, Value

_HEADER: Final = re.compile(rb"REDIS(\d{4})|VALKEY(\d{3})")
FIRST_WITH_CHECKSUM: Final = 5
# What follows each opcode. Eviction starts afresh, so idle times and frequencies are not kept.
HINTS: Final = {
    format.SLOT_INFO: b"nnn",
    format.RESIZE: b"nn",
    format.IDLE: b"n",
    format.FREQUENCY: b"1",
}
# What follows each tag in a module's data: integers, floats of two sizes, and a string.
_MODULE_ITEMS: Final = {1: b"n", 2: b"n", 3: b"4", 4: b"8", 5: b"s"}


@mypyc_attr(allow_interpreted_subclasses=True)
class Sink:
    """Takes what a file holds, before its checksum is known to be right."""

    def key(self, database: i64, key: bytes, value: Stored, deadline: i64) -> None:
        """`deadline` is 0 for none. The key or some of its members may have expired."""

    def module_key(self, database: i64, key: bytes, type_name: str) -> None:
        """If this returns, the key is passed over."""
        raise RdbError(f"the module type {type_name} is not supported")


class Parser:
    """`feed` while `needs_input`, `step` until `done` or the input ends, then `finish`. The last
    two raise RdbError."""

    def __init__(self, sink: Sink) -> None:
        self.done = False
        self._problem = ""
        self._source = Input()
        self._records = _Records(sink)
        self._reading = self._records.read_file(self._source)
        self.aux = self._records.aux
        # Commands that rebuild functions, and whatever else a node saved besides keys.
        self.state = self._records.state
        # What the file holds that is understood but not kept.
        self.omissions = self._source.omissions

    @property
    def needs_input(self) -> bool:
        return self._source.needs_input()

    @property
    def keys(self) -> int:
        return self._records.keys

    @property
    def offset(self) -> int:
        return self._source.offset()

    def feed(self, chunk: bytes) -> None:
        self._source.feed(chunk)

    def step(self) -> None:
        if self._problem:
            raise self._located(self._problem)
        self._source.resume()
        try:
            next(self._reading, None)
        except RdbError as error:
            self._problem = str(error)
            raise self._located(self._problem) from None
        if self._records.is_intact and not self.done:
            self.complete()
            self.done = True

    def finish(self) -> None:
        """There is no more input. Parses what is left of it."""
        while not self.done:
            if self.needs_input:
                raise self._located("the file ends too early")
            self.step()
        if self._source.unread():
            raise self._located("the file goes on after its end")

    def complete(self) -> None:
        """The whole file has been read, and is intact."""

    def _located(self, problem: str) -> RdbError:
        key = self._records.key
        place = "" if key is None else f", in key {quoted(key)}"
        return RdbError(f"{problem} (at byte {self._source.offset()}{place})")


class _Records:
    """Apart from Parser, which would otherwise form a reference cycle with its generator."""

    def __init__(self, sink: Sink) -> None:
        self.keys: i64 = 0
        self.aux: dict[bytes, bytes] = {}
        self.state: list[list[bytes]] = []
        # Of the collection that is being read.
        self.key: bytes | None = None
        self.is_intact = False
        self._sink = sink

    def read_file(self, source: Input) -> Reading:
        yield from source.wait(b"9")
        source.version = version_of(source.raw(9))
        yield from self._read_records(source, self._sink)
        if source.version >= FIRST_WITH_CHECKSUM:
            yield from source.wait(b"8")
            actual = source.checksum()
            # Zero stands for a file that was written without a checksum.
            if int.from_bytes(source.raw(8), "little") not in (0, actual):
                raise RdbError("the checksum is wrong")
        self.is_intact = True

    def _read_records(self, source: Input, sink: Sink) -> Reading:
        database: i64 = 0
        deadline: i64 = 0
        while True:
            while not source.ready(b"1"):
                yield
            code = source.byte()
            if code == format.STRING:
                while not source.ready(b"ss"):
                    yield
                sink.key(database, source.string(), source.string(), deadline)
                self.keys += 1
                deadline = 0
            elif code == format.MODULE:
                yield from self._read_module_key(source, database)
                deadline = 0
            elif code < format.LOWEST_OPCODE:
                while not source.ready(b"s"):
                    yield
                key = self.key = source.string()
                value, reading = read_value(source, code)
                for _ in reading:
                    yield
                self._take_collection(database, key, value, deadline)
                deadline = 0
            elif code == format.DEADLINE_MS:
                while not source.ready(b"8"):
                    yield
                deadline = max(1, source.time())
            elif code == format.DEADLINE_SECONDS:
                yield from source.wait(b"4")
                deadline = max(1, int.from_bytes(source.raw(4), "little") * 1000)
            elif code == format.SELECT:
                yield from source.wait(b"n")
                database = source.length()
            elif code == format.END:
                return
            else:
                yield from self._read_other(source, code)

    def _read_module_key(self, source: Input, database: int) -> Reading:
        yield from source.wait(b"sn")
        key = self.key = source.string()
        self._sink.module_key(database, key, module_name(source.number()))
        yield from _skip_module_data(source)
        self.key = None

    def _take_collection(self, database: i64, key: bytes, value: Value, deadline: i64) -> None:
        self.key = None
        # Redis has at times saved empty collections, and skips them too.
        if not value.should_delete_key():
            self._sink.key(database, key, value, deadline)
            self.keys += 1

    def _read_other(self, source: Input, code: int) -> Reading:
        if code in HINTS:
            yield from _skip(source, HINTS[code])
        elif code == format.AUX:
            yield from source.wait(b"ss")
            self._take_aux(source.string(), source.string())
        elif code == format.FUNCTION:
            yield from source.wait(b"s")
            self.state.append([b"FUNCTION", b"LOAD", b"REPLACE", source.string()])
        elif code == format.MODULE_AUX:
            # Modules that ship with Redis 8 write such a record even if they were never used.
            yield from source.wait(b"n")
            source.omissions.add(f"the settings of the module {module_name(source.number())}")
            yield from _skip_module_data(source)
        elif code == format.FUNCTION_DRAFT:
            raise RdbError("functions of Redis 7.0's release candidates are not supported")
        elif code != format.KEY_METADATA:
            raise format.unknown_code(code, source.version)
        elif source.version == format.VALKEY_VERSION:
            raise RdbError("Valkey saved this file in the middle of a slot import")
        else:
            raise RdbError("a module's metadata of a key is not supported")

    def _take_aux(self, name: bytes, value: bytes) -> None:
        if name == format.STATE_FIELD:
            field = Input(value)
            self.state.append([])
            field.run_to_end(_read_command(field, self.state[-1]))
        else:
            self.aux[name] = value


def version_of(header: bytes) -> int:
    match = _HEADER.fullmatch(header)
    if match is None:
        raise RdbError("this is not an RDB file")
    by_redis, by_valkey = match.groups()
    if by_redis and not 0 < int(by_redis) < format.VALKEY_VERSION:
        raise RdbError(f"Redis's RDB version {int(by_redis)} is not supported")
    if by_valkey and int(by_valkey) != format.VALKEY_VERSION:
        raise RdbError(f"Valkey's RDB version {int(by_valkey)} is not supported")
    return int(by_redis or by_valkey)


def _read_command(field: Input, args: list[bytes]) -> Reading:
    while field.unread() or len(args) == 0:
        yield from field.wait(b"s")
        args.append(field.string())


def _skip(source: Input, layout: bytes) -> Reading:
    yield from source.wait(layout)
    for code in layout.decode():
        if code == "n":
            source.number()
        elif code == "s":
            source.string()
        else:
            source.raw(int(code))


def _skip_module_data(source: Input) -> Reading:
    while True:
        yield from source.wait(b"n")
        tag = source.number()
        if tag == 0:
            return
        if tag not in _MODULE_ITEMS:
            raise RdbError("a module's data is damaged")
        yield from _skip(source, _MODULE_ITEMS[tag])
