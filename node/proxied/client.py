"""A proxy's client, as a node has it. It gets its requests from runs, and has no connection."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from mypy_extensions import i64

from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.prefetching import prefetch_requests
from slotwise.node.proxied.messages import (
    CHANGED,
    CLOSED,
    DONE,
    FAILED,
    FATAL,
    LATER,
    MORE,
    Publications,
    Replies,
    Run,
)
from slotwise.node.pubsub.history import Message, Source, encode
from slotwise.node.wire.errors import CommandError, may_retry
from slotwise.node.wire.interfaces import Outlet

if TYPE_CHECKING:
    from slotwise.node.proxied.stream import ProxyStream

PREFETCHED: Final = 32

# Besides how a run can stand: there is none; or it is over once its messages have arrived.
_IDLE: Final = -1
_RELAYING: Final = -2
# A run ends once it has this much in replies. The proxy sends the rest when its client has read.
_ENOUGH_REPLIES: Final = 4 * 1024**2
# A write would have the replies of the reads before it logged. Past this, a round trip costs less.
_LARGE_READS: Final = 64 * 1024
_NO_COMMANDS: Final[list[list[bytes]]] = []


class RealPeer(Outlet):
    """The addresses of the client's connection to its proxy."""

    def __init__(self, peer: str, local: str) -> None:
        super().__init__(peer, local)
        self.has_hung_up = False

    def peer_has_left(self) -> bool:
        return self.has_hung_up


class ProxiedClient(Client):
    def __init__(self, engine: Engine, stream: ProxyStream, key: int, peer: RealPeer) -> None:
        super().__init__(engine, engine.new_client_id(), peer)
        self.stream_of = stream
        # The proxy's number for it.
        self.key = key
        self.peer = peer
        self.carrier = stream
        self.proxied = True
        # Set if the node has refused its identity. It then runs nothing.
        self.refusal = ""
        self._number = 0
        self._commands = _NO_COMMANDS
        self._next: i64 = 0
        self._mark: i64 = 0
        self._standing: i64 = _IDLE
        self._error = b""
        # Whether the command before `_next` has yet to give its reply.
        self._is_awaited = False
        # The replies that are not reported yet, and how many come before them.
        self._replies: list[bytes] = []
        self._reported: i64 = 0
        self._reply_bytes: i64 = 0
        # How many of `_replies` must be kept: all up to the last write's.
        self._to_keep: i64 = 0
        self._kept_bytes: i64 = 0
        self._has_published = False
        # Those of this run that are not kept yet, each with its command's place.
        self._messages: list[tuple[int, Message]] = []
        self._relayed_before: i64 = 0

    def start(self, run: Run) -> None:
        self._number, self._commands = run.number, run.commands
        self.reach, self.now, self._mark = run.reach, run.now, run.mark
        self._next = self._reported = self._reply_bytes = self._kept_bytes = 0
        self._standing, self._error = MORE, b""
        self._relayed_before = self.stream_of.relay.sent_away
        if len(self.refusal) > 0:
            self._stop(FATAL, self.refusal)
        elif self._mark != 0:
            self.stream_of.marks.keep_listening()
            if run.is_split and not self.stream_of.may_split(self):
                self._standing = CHANGED
        self.engine.outbox.add(self)

    def next_request(self) -> list[bytes] | None:
        self._collect()
        if self._standing != MORE:
            return None
        if self._next > 0 and self._next % PREFETCHED == 0:
            coming = self._commands[self._next : self._next + PREFETCHED]
            prefetch_requests(self.db, coming)
        self._is_awaited = True
        self._next += 1
        return self._commands[self._next - 1]

    def coming_requests(self, most: int) -> list[list[bytes]]:
        return self._commands[self._next : self._next + most] if self._mark == 0 else []

    def skip_request(self, command: Command) -> None:
        self._collect(may_end=False)
        self._is_awaited, self.last_command = True, command
        self._next += 1

    def note_publication(self) -> Source:
        """The running command's reply will share a frame with the message, or the proxy's
        subscribers could get that again after a retry."""
        self._has_published = True
        return self.stream_of.proxy, self.key, self._number, int(self._next) - 1

    def add_message(self, message: Message) -> None:
        """A command whose reply is kept never runs again, so its messages are kept with it."""
        self._messages.append((int(self._next) - 1, message))

    def unsent(self) -> i64:
        return 0

    def refuse_and_stop(self, error: CommandError) -> None:
        self._stop(LATER if may_retry(error) else FAILED, error.message)

    def closed(self) -> None:
        if not self.gone:
            super().closed()
            self.stream_of.forget(self)
            self.engine.outbox.add(self)

    def has_dataless_end(self) -> bool:
        """Whether its run is over, and all of it can be reported ahead of held replies."""
        self._collect()
        return self._standing > MORE and self._reported == 0 and not self.saw_data

    def report(self) -> None:
        """Give the stream the run's end. Before that, only what must be kept or has published."""
        self._collect()
        if self.closing and not self.running:
            if self._standing in (MORE, _RELAYING) or (self._standing == DONE and not self.gone):
                self._standing = CLOSED if self.gone else FATAL
            self.kill()
        replies = self._replies
        standing: i64 = MORE if self._standing == _RELAYING else self._standing
        if standing == MORE and self._has_published:
            self._to_keep = len(replies)
        self._has_published = False
        if standing == _IDLE or (standing == MORE and self._to_keep == 0):
            return
        self._replies = []
        if standing == MORE:
            # The rest must be kept too if a later command writes, so it waits.
            replies, self._replies = replies[: self._to_keep], replies[self._to_keep :]
        event = Replies(self._number, self._reported, replies, standing, self._error)
        if self._to_keep == len(replies) and standing <= DONE and self._to_keep > 0:
            self.stream_of.keep(event)
        elif self._to_keep > 0:
            kept = replies[: self._to_keep]
            self.stream_of.keep(Replies(self._number, self._reported, kept, MORE))
        if len(self._messages) > 0:
            self._keep_messages(is_last=standing != MORE)
        self._reported += len(replies)
        self._to_keep = 0
        if standing != MORE:
            self._commands, self._standing, self.now = _NO_COMMANDS, _IDLE, 0
        self.stream_of.tell(event, self.saw_data)
        self.saw_data = self.saw_data and len(self._replies) > 0

    def _keep_messages(self, is_last: bool) -> None:
        end = int(self._reported + self._to_keep)
        if kept := [message for place, message in self._messages if place < end]:
            self.stream_of.keep(Publications(encode(kept)))
            self.stream_of.has_kept_messages = True
        self._messages = [] if is_last else self._messages[len(kept) :]

    def _collect(self, may_end: bool = True) -> None:
        if not self._is_awaited or self.running or self.wait is not None:
            return
        reply = self.reply.take()
        # It was postponed, or the client was closed while it waited.
        if len(reply) == 0:
            return
        self._is_awaited = False
        command = self.last_command
        if self._mark != 0 and command is not None:
            keys = command.keys(self._commands[self._next - 1])
            if not self.stream_of.marks.are_unchanged(keys, self._mark):
                self._standing = CHANGED
                return
        if self.reply.overflowed:
            reply, self.closing = b"-ERR the reply is too large\r\n", True
        self._replies.append(reply)
        self._reply_bytes += len(reply)
        self.stream_of.unsent_bytes += len(reply)
        if self.has_logged and not (command is not None and command.flags & table.READONLY):
            self._to_keep, self._kept_bytes = len(self._replies), self._reply_bytes
            self.engine.outbox.add(self)
        self.has_logged = False
        if may_end and (self._next == len(self._commands) or self._should_end_early()):
            self._standing = DONE
            if self.stream_of.relay.sent_away != self._relayed_before:
                # Or the client's next message could reach the subscribers' node first.
                self._standing = _RELAYING
                self.stream_of.relay.after_arrival(self._relayed)

    def _should_end_early(self) -> bool:
        if self.transaction is not None:
            return False
        if self._reply_bytes > _ENOUGH_REPLIES:
            return True
        has_large_reads = self._reply_bytes - self._kept_bytes > _LARGE_READS
        return (
            has_large_reads and not table.lookup(self._commands[self._next]).flags & table.READONLY
        )

    def _relayed(self) -> None:
        if self._standing == _RELAYING:
            self._standing = DONE
            self.engine.outbox.add(self)

    def _stop(self, standing: i64, message: str) -> None:
        error = self.new_message()
        error.error(message)
        self._standing, self._error = standing, error.take()
        # The proxy sends a transaction again from its MULTI.
        self._is_awaited, self.transaction = False, None
        self.engine.outbox.add(self)
