"""Turns the bytes of a shard's changes into batches that end between its transactions."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from slotwise.inbound.rewrites import repeatable, stream_commands
from slotwise.inbound.source import CopyAgain, Flushed
from slotwise.node.rdb import format
from slotwise.node.wire.errors import ProtocolError
from slotwise.node.wire.reply import encode_request
from slotwise.node.wire.requests import RequestParser
from slotwise.primaries import TransferError

_NO_CHANGE = {b"PING", b"REPLCONF", b"PUBLISH", b"SPUBLISH"}
_LIBRARIES = {b"FUNCTION", b"SCRIPT"}
# From one shard of a cluster, these concern only its own keys.
_WHOLE_SHARD = {b"FLUSHALL", b"FLUSHDB", b"SFLUSH", b"SWAPDB"}
_SLOT_MOVES = {b"RESTORE-ASKING", b"CLUSTER", b"TRIMSLOTS"}
_MODULE_PAYLOADS = (bytes([format.MODULE]), bytes([format.MODULE_DRAFT]))


@dataclass
class Batch:
    # They start with a SELECT, unless there are none.
    commands: list[list[bytes]] = field(default_factory=list)
    # No transaction covers these. Running them again, in order, gives the same result.
    library_commands: list[list[bytes]] = field(default_factory=list)
    # With their databases.
    unsupported: list[tuple[int, list[bytes]]] = field(default_factory=list)


class Changes:
    def __init__(self, offset: int, database: int, known: set[bytes], is_cluster: bool) -> None:
        """`known` has the target's commands, in upper case."""
        # Both as of the end of the last batch.
        self.offset = offset
        self.database = database
        self._known = known
        self._is_cluster = is_cluster
        self._parser = RequestParser()
        self._parser.bulk_limit = 2**40
        # From MULTI on, until EXEC comes.
        self._held: list[list[bytes]] = []

    def take(self, data: bytes) -> Batch:
        self._parser.feed(data)
        try:
            return self.take_commands(iter(self._parser.next, None))
        except ProtocolError as error:
            raise TransferError(f"the source's changes cannot be read: {error}") from None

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
        if self._is_cluster and name in _WHOLE_SHARD:
            raise Flushed(f"one of the source's shards ran {name.decode()}")
        if self._is_cluster and name in _SLOT_MOVES:
            raise CopyAgain("the source is moving slots")
        if name == b"SELECT":
            self.database = int(args[1])
            batch.commands += [args] * bool(batch.commands)
        elif name in _LIBRARIES:
            batch.library_commands.append(repeatable(name, args))
        elif name not in self._known or (name == b"RESTORE" and args[3][:1] in _MODULE_PAYLOADS):
            batch.unsupported.append((self.database, args))
        else:
            if not batch.commands:
                batch.commands.append([b"SELECT", b"%d" % self.database])
            batch.commands += stream_commands(args) if name in (b"XADD", b"XTRIM") else [args]
