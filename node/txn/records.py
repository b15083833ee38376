"""The records that transactions keep in a shard's log and snapshots, for a new primary to resume.

PREPARED   A participant's locks and effects.
DECIDED    A coordinator's decision to commit, with the other shards that wrote.
FORGET     Removes either of those.
REPLIED    The reply to a request with a CLIENT ONCE token.
"""

from collections import OrderedDict
from typing import Final

from msgspec import Struct, msgpack

from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Service
from slotwise.node.store.effects import Effect

_COMMAND: Final = b"TXNLOG"
_PREPARED: Final = b"PREPARED"
_DECIDED: Final = b"DECIDED"
_FORGET: Final = b"FORGET"
_REPLIED: Final = b"REPLIED"

_REPLY_MILLISECONDS: Final = 60_000
_MOST_REPLY_BYTES: Final = 64 * 2**20
_REPLY_OVERHEAD: Final = 256


def keeps_reply(effect: list[bytes]) -> bool:
    return effect[0] == _COMMAND and effect[1] == _REPLIED


class Prepared(Struct, array_like=True):
    """A participant's prepare record: its locks, and the effects to apply on commit."""

    keys: list[bytes]
    everything: bool
    effects: list[Effect]


class TxnRecords(Service):
    """A primary changes it through methods that also log; other copies through `replay`."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.prepared: dict[str, bytes] = {}
        # Committed transactions, with the shards that may not know it yet.
        self.decided: dict[str, list[str]] = {}
        # By token, oldest first: until when it is kept, and the reply.
        self._replies: OrderedDict[bytes, tuple[int, bytes]] = OrderedDict()
        self._reply_bytes = 0

    def prepare(self, transaction: str, record: Prepared) -> None:
        self._write([_COMMAND, _PREPARED, transaction.encode(), msgpack.encode(record)])

    def prepared_records(self) -> dict[str, Prepared]:
        return {name: msgpack.decode(raw, type=Prepared) for name, raw in self.prepared.items()}

    def decide(self, transaction: str, shards: list[str]) -> None:
        self._write([_COMMAND, _DECIDED, transaction.encode(), *map(str.encode, shards)])

    def forget(self, transactions: list[str]) -> None:
        self._write([_COMMAND, _FORGET, *map(str.encode, transactions)])

    def keep_reply(self, token: bytes, reply: bytes, in_place_of: bytes) -> None:
        until = b"%d" % (self.engine.space.now + _REPLY_MILLISECONDS)
        self._write([_COMMAND, _REPLIED, token, until, reply, in_place_of])

    def reply_to(self, token: bytes) -> bytes | None:
        kept = self._replies.get(token)
        return None if kept is None else kept[1]

    def replay(self, args: list[bytes]) -> None:
        kind = args[1]
        if kind == _PREPARED:
            self.prepared[args[2].decode()] = args[3]
        elif kind == _DECIDED:
            self.decided[args[2].decode()] = [shard.decode() for shard in args[3:]]
        elif kind == _FORGET:
            for name in map(bytes.decode, args[2:]):
                self.prepared.pop(name, None)
                self.decided.pop(name, None)
        else:
            self._add_reply(args[2], int(args[3]), args[4], args[5])

    def tick(self) -> None:
        replies, now = self._replies, self.engine.space.now
        while replies and next(iter(replies.values()))[0] < now:
            self._drop_reply(next(iter(replies)))

    def saved_state(self) -> list[list[bytes]]:
        state = [[_COMMAND, _PREPARED, name.encode(), raw] for name, raw in self.prepared.items()]
        for name, shards in self.decided.items():
            state.append([_COMMAND, _DECIDED, name.encode(), *map(str.encode, shards)])
        return state + self.kept_replies()

    def kept_replies(self) -> list[list[bytes]]:
        return [
            [_COMMAND, _REPLIED, token, b"%d" % until, reply, b""]
            for token, (until, reply) in self._replies.items()
        ]

    def clear_state(self) -> None:
        self.prepared, self.decided, self._replies = {}, {}, OrderedDict()
        self._reply_bytes = 0

    def _write(self, args: list[bytes]) -> None:
        self.replay(args)
        self.engine.space.effect_buffer.add(0, args)

    def _add_reply(self, token: bytes, until: int, reply: bytes, in_place_of: bytes) -> None:
        self._drop_reply(in_place_of)
        self._drop_reply(token)
        while self._reply_bytes > _MOST_REPLY_BYTES:
            self._drop_reply(next(iter(self._replies)))
        self._replies[token] = until, reply
        self._reply_bytes += len(reply) + _REPLY_OVERHEAD

    def _drop_reply(self, token: bytes) -> None:
        if kept := self._replies.pop(token, None):
            self._reply_bytes -= len(kept[1]) + _REPLY_OVERHEAD
