"""Translates the commands that Redis writes to its AOF and its replicas into ones that run here."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from slotwise.node.rdb import format
from slotwise.node.store.stream_producers import content_hash
from slotwise.node.wire.reply import encode_request

# It fails if the entry has been trimmed, or if the target still knows an id that the source has
# forgotten. The stream's entries are right all the same.
MAY_FAIL = b"XIDMPRECORD"

_NO_CHANGE = {b"PING", b"REPLCONF", b"PUBLISH", b"SPUBLISH"}
_LIBRARIES = {b"FUNCTION", b"SCRIPT"}
_MODULE_PAYLOADS = (bytes([format.MODULE]), bytes([format.MODULE_DRAFT]))
_FLAGS = {b"NOMKSTREAM", b"KEEPREF", b"DELREF", b"ACKED"}
_WIDTHS = {b"MAXLEN": 2, b"MINID": 2, b"LIMIT": 2, b"IDMPAUTO": 2, b"IDMP": 3}


@dataclass
class Batch:
    # They start with a SELECT, unless there are none.
    commands: list[list[bytes]] = field(default_factory=list)
    # No transaction covers these. Running them again, in order, gives the same result.
    library_commands: list[list[bytes]] = field(default_factory=list)
    # With their databases.
    unsupported: list[tuple[int, list[bytes]]] = field(default_factory=list)


class Translator:
    """Its batches end between Redis's transactions."""

    def __init__(self, offset: int, database: int, known: set[bytes]) -> None:
        """`known` has the commands that can be run, in upper case."""
        # Both as of the end of the last batch.
        self.offset = offset
        self.database = database
        self._known = known
        # From MULTI on, until EXEC comes.
        self._held: list[list[bytes]] = []

    def take_commands(self, commands: Iterable[list[bytes]]) -> Batch:
        batch = Batch()
        for args in commands:
            name = args[0].upper()
            if name == b"EXEC":
                for each in [*self._held, args]:
                    self._add(batch, each[0].upper(), each)
                self._held = []
            elif self._held or name == b"MULTI":
                self._held.append(args)
            else:
                self._add(batch, name, args)
        return batch

    def _add(self, batch: Batch, name: bytes, args: list[bytes]) -> None:
        # Redis writes each command in this one form.
        self.offset += len(encode_request(args))
        if name in _NO_CHANGE or name in (b"MULTI", b"EXEC"):
            return
        if name == b"SELECT":
            self.database = int(args[1])
            batch.commands += [args] * bool(batch.commands)
        elif name in _LIBRARIES:
            batch.library_commands.append(_repeatable(name, args))
        elif name not in self._known or (name == b"RESTORE" and args[3][:1] in _MODULE_PAYLOADS):
            batch.unsupported.append((self.database, args))
        else:
            if not batch.commands:
                batch.commands.append([b"SELECT", b"%d" % self.database])
            batch.commands += _stream_commands(args) if name in (b"XADD", b"XTRIM") else [args]


def _stream_commands(args: list[bytes]) -> list[list[bytes]]:
    """For XADD and XTRIM. An exact trim may come with LIMIT, and IDMP with an explicit id."""
    kept, position = args[:2], 2
    idempotence: list[bytes] = []
    while position < len(args) and ((word := args[position].upper()) in _FLAGS or word in _WIDTHS):
        has_sign = word in (b"MAXLEN", b"MINID") and args[position + 1] in (b"=", b"~")
        option = args[position : position + _WIDTHS.get(word, 1) + has_sign]
        position += len(option)
        if word.startswith(b"IDMP"):
            idempotence = option[1:]
        elif word != b"LIMIT" or b"~" in kept[2:]:
            kept += option
    if not idempotence:
        return [kept + args[position:]]
    entry_id, *fields = args[position:]
    # A repeated request added nothing.
    if entry_id == b"*":
        return []
    producer, name = [*idempotence, content_hash(fields)][:2]
    return [[*kept, entry_id, *fields], [MAY_FAIL, args[1], producer, name, entry_id]]


def _repeatable(name: bytes, args: list[bytes]) -> list[bytes]:
    """For FUNCTION and SCRIPT, which come from each shard, and again after a restart."""
    action = name, args[1].upper()
    if action == (b"FUNCTION", b"LOAD"):
        return [*action, b"REPLACE", args[-1]]
    if action == (b"FUNCTION", b"RESTORE") and args[-1].upper() != b"FLUSH":
        return [*action, args[2], b"REPLACE"]
    return args


def describe(args: list[bytes]) -> str:
    return " ".join([format.quoted(args[0].upper())[1:-1], *map(format.quoted, args[1:2])])
