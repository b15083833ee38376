"""The target of a migration round: the primary that receives slots.

    receiving   It logs the snapshot and the tail, and applies them to a staging keyspace.
    sealed      After Seal it pauses the slots, as they may flip at any moment. Unseal goes back.

It abandons the round if the data is unusable or incomplete, or if a client flushed this shard.
When the map closes the round, `Migrator` has `RoundLog` adopt or discard the staged keys.

Invariants:
- It acknowledges a message only once its shard has committed it, so any later primary has the data.
- No client sees a staged key before the map gives this shard the slot.
- Once sealed, only Unseal or the map ends the pause.
"""

from collections import deque

from slotwise.cluster.moves import Round
from slotwise.node.clustering.channel import PeerLink
from slotwise.node.commands import table
from slotwise.node.migration.endpoint import RoundEndpoint
from slotwise.node.migration.messages import Content, Message, MoveAck, MovePiece, Seal, Unseal
from slotwise.node.migration.round_log import RoundLog
from slotwise.node.migration.shard_metadata import install
from slotwise.node.migration.tail import FLUSHES
from slotwise.node.replication.context import ShardContext
from slotwise.node.store.effects import Effect
from slotwise.node.txn.service import Transactions
from slotwise.node.wire.errors import CommandError


class Target(RoundEndpoint):
    def __init__(
        self,
        context: ShardContext,
        transactions: Transactions,
        records: RoundLog,
        round: Round,
        link: PeerLink[Message],
        abandons_on_flush: bool,
    ) -> None:
        super().__init__(context, transactions, records, round)
        self.was_flushed = False
        self._abandons_on_flush = abandons_on_flush
        self._received = 1
        self._marked = 0
        # Pairs of a message count and the log offset at which those messages end.
        self._marks: deque[tuple[int, int]] = deque()
        self._metadata: list[bytes] = []
        self._attach(link)
        self._records.begin(round, True)
        self.review_soon()

    def note(self, effects: list[Effect]) -> None:
        if self._abandons_on_flush:
            for effect in effects:
                if not isinstance(effect, int) and table.lookup(effect).name in FLUSHES:
                    self.was_flushed = True

    def receive(self, message: Message) -> None:
        self._received += 1
        self.review_soon()
        try:
            if isinstance(message, MovePiece):
                self._take(message)
            elif isinstance(message, Seal):
                self._seal(message)
            elif isinstance(message, Unseal):
                self._may_flip = False
                self._pause.cover(())
        except CommandError as error:
            self.abandon(error.message.removeprefix("ERR "))

    def review(self) -> None:
        assert self._link is not None
        if self._marked < self._received and (self._pause.is_drained or not self._may_flip):
            self._marked = self._received
            self._marks.append((self._marked, self._logged_end()))
        count = 0
        while self._marks and self._is_committed(self._marks[0][1]):
            count = self._marks.popleft()[0]
        if count:
            self._link.send(MoveAck(count))

    def _take(self, piece: MovePiece) -> None:
        if piece.content is Content.SNAPSHOT:
            self._records.add_snapshot(piece.data)
        elif piece.content is Content.TAIL:
            self._records.add_tail(piece.data, piece.is_last)
        else:
            self._metadata.append(piece.data)
            if piece.is_last:
                batch, self._metadata = b"".join(self._metadata), []
                install(self._engine, batch)

    def _seal(self, seal: Seal) -> None:
        self._engine.outbox.flush()
        if self.was_flushed:
            # A client that flushes shard by shard may be about to reach the source.
            self.abandon("the target was flushed")
        elif not self._records.is_whole:
            self.abandon("the copy is incomplete")
        elif self.is_working:
            self._may_flip = True
            self._pause.cover(self.round.slots)
            writer, shard = self._context.writer, self._context.topology.my_shard
            if seal.followed_until and shard is not None:
                writer.stream_records.follow(shard.id, shard.slots, seal.followed_until, writer.end)
                writer.stream_records.after(self.round.source, seal.term, seal.end)
