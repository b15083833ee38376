"""Turns the bytes of a shard's changes into batches that end between its transactions."""

from slotwise.inbound.source import CopyAgain, Flushed
from slotwise.node.storage.redis_commands import Batch, Translator
from slotwise.node.wire.errors import ProtocolError
from slotwise.node.wire.requests import RequestParser
from slotwise.primaries import TransferError

# From one shard of a cluster, these concern only its own keys.
_WHOLE_SHARD = {b"FLUSHALL", b"FLUSHDB", b"SFLUSH", b"SWAPDB"}
_SLOT_MOVES = {b"RESTORE-ASKING", b"CLUSTER", b"TRIMSLOTS"}


class Changes(Translator):
    def __init__(self, offset: int, database: int, known: set[bytes], is_cluster: bool) -> None:
        super().__init__(offset, database, known)
        self._is_cluster = is_cluster
        self._parser = RequestParser()
        self._parser.bulk_limit = 2**40

    def take(self, data: bytes) -> Batch:
        self._parser.feed(data)
        try:
            return self.take_commands(iter(self._parser.next, None))
        except ProtocolError as error:
            raise TransferError(f"the source's changes cannot be read: {error}") from None

    def _add(self, batch: Batch, name: bytes, args: list[bytes]) -> None:
        if self._is_cluster and name in _WHOLE_SHARD:
            raise Flushed(f"one of the source's shards ran {name.decode()}")
        if self._is_cluster and name in _SLOT_MOVES:
            raise CopyAgain("the source is moving slots")
        super()._add(batch, name, args)
