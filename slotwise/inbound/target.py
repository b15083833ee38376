"""Applies batches of changes to the target, each exactly once.

The target holds a checkpoint, in a key. Every batch is one transaction that also replaces the
checkpoint, on condition that it is still the one last seen. So the checkpoint always says which
changes the data includes, a batch whose reply was lost can be sent again, and of two imports only
the later one goes on.
"""

import secrets
import time
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from slotwise.inbound.source import CopyAgain, Position
from slotwise.node.config.general import HOLD_EXPIRY
from slotwise.node.rdb.format import quoted
from slotwise.node.storage.redis_commands import MAY_FAIL, describe
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.responses import decode
from slotwise.primaries import PASSING_ERRORS, Primaries, TransferError, Unavailable

T = TypeVar("T")

CHECKPOINT_KEY = b"slotwise:import"
# Where applications are least likely to meet it. A target without this database uses 0.
_CHECKPOINT_DATABASE = b"15"
_HOLD = HOLD_EXPIRY.name.encode()
_PASSING = (b"-NOREPLICAS", *PASSING_ERRORS)
_RETRY_SECONDS = 0.2


class Checkpoint(msgspec.Struct):
    source: str
    # Empty unless the data is whole, as of these.
    positions: list[Position]
    # Makes each checkpoint differ from every other.
    nonce: str = msgspec.field(default_factory=lambda: secrets.token_hex(8))


class Target:
    def __init__(self, primaries: Primaries, on_trouble: Callable[[str], None]) -> None:
        """While the target is away it waits, calling `on_trouble`, which may raise."""
        self._server = server = primaries.server(primaries.entry)
        self._on_trouble = on_trouble
        if server.is_in_cluster():
            raise TransferError(
                f"--follow needs the proxy's port for plain clients, which {server.name} is not"
            )
        has_database = server.ask(b"SELECT", _CHECKPOINT_DATABASE) == b"OK"
        self._select = [b"SELECT", _CHECKPOINT_DATABASE if has_database else b"0"]
        self._stored: bytes | None = self._ask(self._select, [b"GET", CHECKPOINT_KEY])
        # The last one sent, which may be stored though its commit was given up.
        self._sent = self._stored
        self._is_holding = False
        self.commands = {name.upper() for name in self._ask([b"COMMAND", b"LIST"])}

    def checkpoint(self) -> Checkpoint | None:
        try:
            return msgspec.json.decode(self._stored, type=Checkpoint) if self._stored else None
        except msgspec.DecodeError:
            raise TransferError(f"the key {quoted(CHECKPOINT_KEY)} is no checkpoint") from None

    def key_count(self) -> int:
        return sum(self._retried(self._server.key_counts).values()) - bool(self._stored)

    def take_over(self) -> None:
        """Stop any earlier import, whose last batch may still be on its way."""
        while (found := self.checkpoint()) is not None:
            try:
                return self.commit([], Checkpoint(found.source, found.positions))
            except _Overtaken:
                self._stored = self.run(self._select, [b"GET", CHECKPOINT_KEY])

    def hold_expiry(self, is_held: bool) -> None:
        self._is_holding = False
        self.run([b"CONFIG", b"SET", _HOLD, b"yes" if is_held else b"no"])
        self._is_holding = is_held

    def confirm_hold(self) -> None:
        """A standalone node forgets the setting when it restarts."""
        self._is_holding = False
        if self.run([b"CONFIG", b"GET", _HOLD])[1:] != [b"yes"]:
            raise CopyAgain("keys may have expired in the target")
        self._is_holding = True

    def run(self, *requests: list[bytes]) -> Any:
        """For requests that can be repeated. Returns the last reply."""
        return self._retried(lambda: self._ask(*requests))

    def run_library_command(self, args: list[bytes]) -> None:
        try:
            self.run(args)
        except TransferError as error:
            if "Library not found" not in str(error):
                raise

    def commit(self, commands: list[list[bytes]], checkpoint: Checkpoint | None) -> None:
        stored = msgspec.json.encode(checkpoint) if checkpoint else None
        removal = [self._select, [b"DEL", CHECKPOINT_KEY]]
        # SWAPDB would carry the old checkpoint off to another database.
        body = removal + commands + [self._select]
        body += [[b"SET", CHECKPOINT_KEY, stored]] if stored else []
        results = None
        while results is None:
            results = self._retried(lambda: self._attempt(body, stored))
        self._stored = stored
        for args, result in zip(body, results, strict=False):
            if isinstance(result, CommandError) and args[0] != MAY_FAIL:
                self.commit([], checkpoint and Checkpoint(checkpoint.source, []))
                raise TransferError(self._refusal(args, result.message))

    def _attempt(self, body: list[list[bytes]], stored: bytes | None) -> Any:
        """The commands' replies, none if an earlier attempt got through, or None to try again."""
        found = self._ask(self._select, [b"WATCH", CHECKPOINT_KEY], [b"GET", CHECKPOINT_KEY])
        if found == self._sent != stored:
            self._stored = found
        if found != self._stored or found == stored:
            self._ask([b"UNWATCH"])
            if found == stored:
                return []
            raise _Overtaken("another import has taken over, or the target has lost its checkpoint")
        self._sent = stored
        return self._ask([b"MULTI"], *body, [b"EXEC"])

    def _ask(self, *requests: list[bytes]) -> Any:
        replies = self._server.pipeline(list(requests))
        for args, reply in zip(requests, replies, strict=True):
            if reply[:1] == b"-":
                kind = Unavailable if reply.startswith(_PASSING) else TransferError
                raise kind(self._refusal(args, reply[1:-2].decode(errors="replace")))
        return decode(replies[-1])

    def _retried(self, action: Callable[[], T]) -> T:
        while True:
            try:
                return action()
            except Unavailable as error:
                self._server.close()
                self._on_trouble(str(error))
                time.sleep(_RETRY_SECONDS)
                if self._is_holding:
                    self.confirm_hold()

    def _refusal(self, args: list[bytes], message: str) -> str:
        return f"{self._server.name} refuses {describe(args)}: {message}"


class _Overtaken(TransferError):
    pass
