"""The Redis that an export writes to.

While it is followed it holds a checkpoint, in a key. Each batch is one transaction that also
replaces the checkpoint, unless that has changed. So whatever the target keeps through a crash or a
failover, its checkpoint says which changes that includes, and the export goes on from there.
"""

import re
import time
from typing import Any, Final

import msgspec

from slotwise.node.changes.for_redis import Commands, MayFail
from slotwise.node.changes.types import Position
from slotwise.node.rdb.format import quoted
from slotwise.node.storage.redis_commands import describe
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.responses import decode
from slotwise.outbound.deadlines import Census
from slotwise.primaries import PASSING_ERRORS, Server, TransferError, Unavailable
from slotwise.transfer import counted

CHECKPOINT_KEY: Final = b"slotwise:export"
FLUSH: Final = [[b"FLUSHALL"], [b"FUNCTION", b"FLUSH"]]

# Where applications are least likely to meet it. A target without this database uses 0.
_CHECKPOINT_DATABASE: Final = b"15"
_KEYSPACE: Final = [b"INFO", b"keyspace"]
# A target that lacks these stays right without them, as removals arrive in their place.
_DISPENSABLE: Final = (b"HPEXPIREAT", b"HPERSIST", b"XIDMPRECORD", b"XCFGSET")
# HINCRBYFLOAT is logged as an HSETEX that keeps the field's deadline.
_SET_FIELD: Final = b"""
local deadline = redis.pcall('hpexpiretime', KEYS[1], 'FIELDS', 1, ARGV[1])[1]
redis.call('hset', KEYS[1], ARGV[1], ARGV[2])
if deadline and deadline > 0 then
  redis.call('hpexpireat', KEYS[1], string.format('%.0f', deadline), 'FIELDS', 1, ARGV[1])
end
"""
# Redis goes on after an error in a transaction. Should its reply be lost, only this would tell.
_SPOIL_AFTER_ERRORS: Final = b"""
local errors = string.match(redis.call('info', 'stats'), 'total_error_replies:(%d+)')
if tonumber(errors or 0) <= tonumber(ARGV[1]) then return 0 end
redis.call('set', KEYS[1], ARGV[2])
return 1
"""
_PASSING: Final = (b"-NOREPLICAS", b"-MASTERDOWN", *PASSING_ERRORS)
# Unlike a lack of memory or of permissions, this is no better at the next try.
_UNKNOWN_COMMAND: Final = b"-ERR unknown command"


class Checkpoint(msgspec.Struct):
    # When its export started, by the target's clock. Of two that run, the later goes on.
    run: int
    # The source's cluster, or a standalone node's address.
    source: str
    # None unless the data is whole, as of this.
    position: Position | None
    # See `deadlines`.
    earliest: int
    # The target may have writes of its own by now. Only the held deadlines are left to restore.
    is_final: bool = False
    # The data lacks something. It needs a new copy, but is better than none if the source is gone.
    is_spoiled: bool = False


class Spoiled(TransferError):
    """The target cannot catch up by changes alone."""


class Target:
    """Its methods raise Unavailable if `connect` may help, and otherwise TransferError."""

    def __init__(self, server: Server) -> None:
        self.name = server.name
        self._databases = {0}
        self._server = server
        self._select = [b"SELECT", b"0"]
        self._stored: bytes | None = None
        self._clock_offset = 0.0
        self._lacking: set[bytes] = set()
        self._evictions: int | None = None

    def connect(self) -> Checkpoint | None:
        server = self._server
        server.close()
        self.ask([b"PING"])
        if server.is_in_cluster():
            raise TransferError(f"{self.name} is part of a cluster, and the target must not be")
        has_database = server.ask(b"SELECT", _CHECKPOINT_DATABASE) == b"OK"
        self._select = [b"SELECT", _CHECKPOINT_DATABASE if has_database else b"0"]
        names = [*_DISPENSABLE, b"HSETEX", b"PEXPIRETIME", b"FUNCTION"]
        found = self.ask([b"COMMAND", b"INFO", *names])
        self._lacking = {name for name, facts in zip(names, found, strict=True) if not facts}
        self._read_clock()
        self._stored = self.ask(self._select, [b"GET", CHECKPOINT_KEY])
        try:
            return msgspec.msgpack.decode(self._stored, type=Checkpoint) if self._stored else None
        except msgspec.DecodeError:
            raise TransferError(f"the key {quoted(CHECKPOINT_KEY)} is no checkpoint") from None

    def disconnect(self) -> None:
        """Until the next request."""
        self._server.close()

    def knows(self, command: bytes) -> bool:
        """For those that `connect` asks about."""
        return command not in self._lacking

    def fitted(self, commands: Commands) -> Commands:
        """For a target that is older than Redis 8.8, or is Valkey."""
        if not self._lacking:
            return commands
        result: Commands = []
        for args in commands:
            name = args[0].upper()
            if name not in self._lacking:
                result.append(args)
            elif name == b"HSETEX" and args[2:5] == [b"KEEPTTL", b"FIELDS", b"1"]:
                result.append([b"EVAL", _SET_FIELD, b"1", args[1], *args[5:]])
            elif name not in _DISPENSABLE:
                result.append(args)
        return result

    def now(self) -> int:
        """Its clock, in Unix milliseconds. It errs ahead."""
        return int(1000 * (time.clock_gettime(time.CLOCK_BOOTTIME) + self._clock_offset))

    def census(self) -> Census:
        found = {}
        for number, line in re.findall(r"(?m)^db(\d+):(.*)", self.ask(_KEYSPACE).decode()):
            counts = {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", line)}
            has_fields = counts.get("subexpiry", 0) + counts.get("keys_with_volatile_items", 0) > 0
            found[int(number)] = counts["keys"], counts["expires"] > 0, has_fields
        return found

    def key_count(self) -> int:
        return sum(keys for keys, _, _ in self.census().values())

    def require_no_keys(self) -> None:
        if count := self.key_count():
            raise TransferError(f"{self.name} has {counted(count, 'key')}; --flush deletes them")

    def require_none_evicted(self) -> None:
        """Since the last call. Redis evicts without an error, even a key that it has just taken."""
        before, self._evictions = self._evictions, self._statistic(b"evicted_keys")
        if before is not None and self._evictions > before:
            raise Spoiled(f"{self.name} has evicted keys; raise its maxmemory")

    def empty(self) -> None:
        self.ask(*FLUSH[: 2 if self.knows(b"FUNCTION") else 1])

    def require_database(self, database: int) -> None:
        """A SELECT that fails would leave the commands after it in the wrong database."""
        if database not in self._databases:
            self.ask([b"SELECT", b"%d" % database])
            self._databases.add(database)

    def ask(self, *requests: list[bytes]) -> Any:
        """Returns the last reply."""
        replies = self._server.pipeline(list(requests))
        for args, reply in zip(requests, replies, strict=True):
            if reply[:1] == b"-":
                lasting = Spoiled if reply.startswith(_UNKNOWN_COMMAND) else TransferError
                kind = Unavailable if reply.startswith(_PASSING) else lasting
                raise kind(self._refusal(args, reply[1:-2].decode(errors="replace")))
        return decode(replies[-1])

    def verify(self, *first: list[bytes]) -> None:
        """That the checkpoint is the one last seen."""
        if self.ask(self._select, *first, [b"GET", CHECKPOINT_KEY]) != self._stored:
            raise Unavailable(f"the checkpoint in {self.name} has changed")

    def commit(self, commands: Commands, checkpoint: Checkpoint | None) -> None:
        """The commands start in database 0. None removes the checkpoint."""
        self.verify([b"WATCH", CHECKPOINT_KEY])
        stored = msgspec.msgpack.encode(checkpoint) if checkpoint else None
        # SWAPDB would carry the old checkpoint off to another database.
        body = [[b"DEL", CHECKPOINT_KEY], [b"SELECT", b"0"], *commands, self._select]
        body += [[b"SET", CHECKPOINT_KEY, stored]] if stored else []
        spoiled = None
        if commands and checkpoint and checkpoint.position:
            spoiled = msgspec.msgpack.encode(msgspec.structs.replace(checkpoint, is_spoiled=True))
            errors = b"%d" % self._statistic(b"total_error_replies")
            body.append([b"EVAL", _SPOIL_AFTER_ERRORS, b"1", CHECKPOINT_KEY, errors, spoiled])
        results = self.ask([b"MULTI"], *body, [b"EXEC"])
        if results is None:
            raise Unavailable(f"the checkpoint in {self.name} has changed")
        self._stored = spoiled if spoiled and results[-1] == 1 else stored
        for args, result in zip(body, results, strict=True):
            if isinstance(result, CommandError) and not isinstance(args, MayFail):
                raise Spoiled(self._refusal(args, result.message))
        if self._stored != stored:
            # The errors were harmless, or another client's.
            self.commit([], checkpoint)
        self._read_clock()

    def _statistic(self, name: bytes) -> int:
        found = re.search(rb"(?m)^%b:(\d+)" % name, self.ask([b"INFO", b"stats"]))
        return int(found[1]) if found else 0

    def _read_clock(self) -> None:
        asked_at = time.clock_gettime(time.CLOCK_BOOTTIME)
        seconds, microseconds = map(int, self.ask([b"TIME"]))
        self._clock_offset = seconds + microseconds / 1e6 - asked_at

    def _refusal(self, args: list[bytes], message: str) -> str:
        subject = "a script" if args[0] == b"EVAL" else describe(args)
        return f"{self.name} refuses {subject}: {message}"
