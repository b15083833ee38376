"""Numbers published messages and keeps the recent ones, so that a proxy can resume its
subscriptions at any node without a gap or a repeat.

A message's origin is a run of the node that it was published at, which also ends when the node
gives up on messages that waited for a commit. Each origin numbers its messages, and every node gets
them in that order. A set of positions, the last number from each origin, therefore says which
messages someone has had.

A proxy sends a PUBLISH again if its reply was lost. Of the two copies, this node passes on only the
first to arrive. If the reply was kept instead, so was the message. The shard's next primary passes
it on again under its number, and each node takes it if it is beyond its positions.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Final, NamedTuple, Protocol

from msgspec import Struct, msgpack

from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Service

_KEEP_SECONDS: Final = 10.0
_KEEP_BYTES: Final = 16 * 1024**2
# Counted for each message, which bounds the time that a replay takes.
MESSAGE_OVERHEAD: Final = 128
_MOST_ORIGINS: Final = 1024

Positions = dict[int, int]
# A proxy's id, its number for the client and for the run, and the command's place in that run.
Source = tuple[bytes, int, int, int]


class Message(Struct, array_like=True, gc=False):
    kind: int
    channel: bytes
    body: bytes
    origin: int
    number: int
    source: Source | None


encode: Final = msgpack.Encoder().encode
decode: Final = msgpack.Decoder(list[Message]).decode


class Publisher(Protocol):
    """A client whose commands come from a proxy."""

    def note_publication(self) -> Source: ...

    def add_message(self, message: Message) -> None: ...


class _Batch(NamedTuple):
    time: float
    size: int
    payload: bytes


def advance(positions: Positions, origin: int, number: int) -> bool:
    """Returns whether that message is beyond the positions."""
    if number <= positions.get(origin, 0):
        return False
    positions.pop(origin, None)
    positions[origin] = number
    if len(positions) > _MOST_ORIGINS:
        del positions[next(iter(positions))]
    return True


class History(Service):
    def __init__(self, engine: Engine, origin: int) -> None:
        super().__init__(engine)
        self.positions: Positions = {}
        # Of the running command, if a proxy sent it.
        self.publisher: Callable[[], Publisher | None] = lambda: None
        self._origin = origin
        self._last_number = 0
        self._batches: deque[_Batch] = deque()
        self._size = 0
        # This node's own messages that are in no batch yet, as they wait for a commit.
        self._unsent: deque[Message] = deque()
        # By proxy and run: the place from which its commands are sent again, and since when.
        self._lost_runs: dict[tuple[bytes, int], tuple[int, float]] = {}
        # By proxy and client: the messages that have arrived and will be published again.
        self._repeats: dict[tuple[bytes, int], deque[tuple[int, bytes, bytes]]] = {}
        self._repeats_until = 0.0

    def add_own(self, kind: int, channel: bytes, body: bytes) -> Message | None:
        """None if it is the second copy."""
        client = self.publisher()
        source = client.note_publication() if client else None
        repeats = self._repeats.get(source[:2]) if source else None
        if repeats and repeats[0] == (kind, channel, body):
            repeats.popleft()
            return None
        if repeats:
            repeats.clear()
        self._last_number += 1
        advance(self.positions, self._origin, self._last_number)
        self._unsent.append(Message(kind, channel, body, self._origin, self._last_number, source))
        if client:
            client.add_message(self._unsent[-1])
        return self._unsent[-1]

    def add_sent(self, messages: list[Message]) -> bytes:
        """This node's own, once they are committed. Returns them encoded."""
        while self._unsent and self._unsent[0].number <= messages[-1].number:
            self._unsent.popleft()
        payload = encode(messages)
        self._keep(payload, len(messages))
        return payload

    def forget_unsent(self) -> None:
        """They may never be committed. Those that are come back from the log, and would be taken
        for old if a later number of their origin had gone out first."""
        if self._unsent:
            self.positions[self._origin] = self._unsent[0].number - 1
            self._origin += 1
        self._unsent.clear()

    def add_received(self, payload: bytes) -> list[Message]:
        """Takes messages of one origin, and returns those to deliver."""
        messages = decode(payload)
        origin = messages[0].origin
        known = self.positions.get(origin, 0)
        advance(self.positions, origin, messages[-1].number)
        if messages[0].number <= known or self._lost_runs:
            messages = [m for m in messages if m.number > known and not self._is_sent_again(m)]
            payload = encode(messages)
        self._keep(payload, len(messages))
        return messages

    def recent(self) -> Iterator[Message]:
        for batch in self._batches:
            yield from decode(batch.payload)
        yield from self._unsent

    def expect_again(self, proxy: bytes, runs: dict[int, int]) -> None:
        """The proxy sends these runs again, each from that place."""
        now = self.engine.scheduler.now()
        self._repeats_until = now + _KEEP_SECONDS
        self._lost_runs |= {(proxy, run): (place, now) for run, place in runs.items()}
        self._repeats = {who: each for who, each in self._repeats.items() if who[0] != proxy}
        for message in self.recent():
            source = message.source
            if source and source[0] == proxy and source[2] in runs and source[3] >= runs[source[2]]:
                self._repeats.setdefault(source[:2], deque()).append(
                    (message.kind, message.channel, message.body)
                )

    def tick(self) -> None:
        now = self.engine.scheduler.now()
        oldest = now - _KEEP_SECONDS
        while self._batches and self._batches[0].time < oldest:
            self._size -= self._batches.popleft().size
        self._lost_runs = {run: lost for run, lost in self._lost_runs.items() if lost[1] > oldest}
        if now > self._repeats_until:
            self._repeats.clear()

    def _is_sent_again(self, message: Message) -> bool:
        if message.source is None:
            return False
        proxy, _, run, place = message.source
        return (proxy, run) in self._lost_runs and place >= self._lost_runs[proxy, run][0]

    def _keep(self, payload: bytes, count: int) -> None:
        size = len(payload) + count * MESSAGE_OVERHEAD
        self._batches.append(_Batch(self.engine.scheduler.now(), size, payload))
        self._size += size
        while self._size > _KEEP_BYTES:
            self._size -= self._batches.popleft().size
