"""Drives one-shot transactions: those whose commands are all known beforehand.

All the pipelines that are ready share one transaction, and the next waits for its votes. So there
is one commit for many clients, and they never wait for each other's locks. `node.txn.one_shots`
has the shards' side.

    state      event                                      next
    voting     every shard has voted                      committed: the clients are answered
    voting     a shard refuses, or says it has aborted    aborted: the pipelines try again
    voting     a stream breaks, or a vote is overdue      aborting; or aborted, if a slice is unsent
    aborting   a shard has logged the abort, or refuses   aborted
    either     a shard has committed without the proxy    recovered
    recovered  every shard's replies are here             committed
    either     the hold timeout passes                    dropped: clients that wrote get UNKNOWN

Invariants:
- A slice is sent at most once. After an abort the requests go in a new transaction.
- No request is sent again until it is certain that the transaction cannot commit.
- Once the proxy has asked a shard to abort, only the shards can commit.
- A transaction waits for locks only by sending its slices one at a time, in order of shard id.
"""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING, Final

from mypy_extensions import i64

from slotwise.node.proxied.messages import (
    Ended,
    Event,
    Granted,
    Outcome,
    Part,
    Refused,
    Settled,
    Slice,
    Vote,
)
from slotwise.proxy.request import Subrequest
from slotwise.proxy.split import Split
from slotwise.proxy.stream import UNHURRIED_SECONDS, Upstream

if TYPE_CHECKING:
    from slotwise.proxy.pipeline import Pipeline
    from slotwise.proxy.pool import Pool

_VOTING: Final = 0
_ABORTING: Final = 1
_RECOVERED: Final = 2
_COMMITTED: Final = 3
_ABORTED: Final = 4

_MOST_MEMBERS: Final = 512
_MOST_REQUESTS: Final = 4096
_MOST_BYTES: Final = 8 * 1024**2
# A vote is overdue after this long, or four times as long as is usual, and more for large slices.
_LEAST_PATIENCE_SECONDS: Final = 0.1
_BYTES_PER_SECOND: Final = 10e6
# After a conflict, transactions wait for their locks until this long has passed without another.
_CONTENDED_SECONDS: Final = 0.1
# An outcome that nobody waits for goes with the next batch, or after this long.
_OUTCOME_SECONDS: Final = 0.001
# If TIME would be further ahead than this, the nodes' clocks have been set back.
_MOST_MICROSECONDS: Final = 100_000


class _SentSlice:
    def __init__(self, stream: Upstream) -> None:
        self.stream = stream
        self.parts: list[Subrequest] = []
        self.has_pieces: list[bool] = []
        self.is_sent = False
        self.has_locks = False
        self.has_replies = False
        self.is_awaited = False
        # Whether the shard needs no outcome any more.
        self.has_ended = False

    def take_replies(self, replies: list[list[bytes]]) -> None:
        self.has_locks = self.has_replies = True
        for index, part in enumerate(self.parts):
            part.replies = replies[index]


class _OneShot:
    def __init__(self, number: int, members: list[Split]) -> None:
        self.number = number
        self.members = members
        self.state: i64 = _VOTING
        self.waits = False
        self.now = 0
        self.began_at = self.changed_at = self.patience = 0.0
        self.is_overdue = self.has_lost_a_stream = False
        self.slices: dict[Upstream, _SentSlice] = {}
        for member in members:
            for stream, part in member.parts.items():
                if stream not in self.slices:
                    self.slices[stream] = _SentSlice(stream)
                self.slices[stream].parts.append(part)
                self.slices[stream].has_pieces.append(member.has_pieces)
        self.in_order = sorted(self.slices.values(), key=lambda each: each.stream.shard)


class OneShotDriver:
    def __init__(self, pool: Pool) -> None:
        self.commits = 0
        self.aborts = 0
        self.check_at = inf
        self._pool = pool
        self._active: dict[int, _OneShot] = {}
        # The one whose votes the next must wait for.
        self._current: _OneShot | None = None
        self._members: list[Split] = []
        self._requests: i64 = 0
        self._bytes: i64 = 0
        self._waiting: list[Pipeline] = []
        self._usual_seconds = 0.0
        # The latest TIME that a script was given, in Unix microseconds.
        self._script_time = 0
        self._contended_until = 0.0

    def has_room(self) -> bool:
        is_full = self._requests >= _MOST_REQUESTS or self._bytes >= _MOST_BYTES
        return self._current is None and len(self._members) < _MOST_MEMBERS and not is_full

    def wait_for_room(self, pipeline: Pipeline) -> None:
        self._waiting.append(pipeline)

    def join(self, member: Split, size: i64) -> None:
        self._members.append(member)
        self._requests += len(member.requests)
        self._bytes += size

    def launch(self) -> None:
        """At the end of the turn in which its members joined."""
        if len(self._members) == 0:
            return
        pool = self._pool
        one_shot = self._current = _OneShot(pool.next_number(), self._members)
        self._active[one_shot.number] = one_shot
        patience = max(_LEAST_PATIENCE_SECONDS, 4 * self._usual_seconds)
        timeouts = max([member.pipeline.timeouts for member in self._members])
        one_shot.patience = (patience + float(self._bytes) / _BYTES_PER_SECOND) * 2.0**timeouts
        self._members, self._requests, self._bytes = [], 0, 0
        one_shot.now = pool.time_at(list(one_shot.slices))
        # Scripts use TIME for unique names, so no two requests may see the same.
        last = max(0, self._script_time - one_shot.now * 1000)
        for member in one_shot.members:
            last = member.time_scripts(last if last < _MOST_MICROSECONDS else 0)
        self._script_time = one_shot.now * 1000 + last
        one_shot.began_at, one_shot.waits = pool.now, pool.now < self._contended_until
        self._note_progress(one_shot)
        for each in one_shot.in_order[:1] if one_shot.waits else one_shot.in_order:
            self._send(one_shot, each)

    def take(self, stream: Upstream, event: Event) -> None:
        assert isinstance(event, (Granted, Refused, Vote, Ended))
        one_shot = self._active.get(event.number)
        if stream.overdue == event.number:
            stream.overdue = 0
        each = None if one_shot is None else one_shot.slices.get(stream)
        if one_shot is None or each is None or each.has_ended:
            return
        if isinstance(event, Vote):
            each.is_awaited = event.is_awaited
            self._take_replies(one_shot, each, event.replies)
        elif isinstance(event, Granted):
            self._take_grant(one_shot, each, event.has_waited)
        else:
            each.has_ended = True
            if isinstance(event, Refused):
                self._take_refusal(one_shot, event.clients)
            elif one_shot.state < _COMMITTED and not event.is_commit:
                self._retry(one_shot, [])
            elif one_shot.state < _COMMITTED and event.replies is not None:
                one_shot.state = _RECOVERED
                self._make_way(one_shot)
                self._take_replies(one_shot, each, event.replies)
            self._drop_if_ended(one_shot)

    def stream_lost(self, stream: Upstream) -> None:
        for one_shot in list(self._active.values()):
            each = one_shot.slices.get(stream)
            if each is not None and one_shot.state == _VOTING and not each.has_replies:
                one_shot.has_lost_a_stream = True
                self._abort(one_shot)

    def stream_resumed(self, stream: Upstream, has_dropped: bool) -> None:
        for one_shot in list(self._active.values()):
            each = one_shot.slices.get(stream)
            if each is not None and has_dropped and one_shot.state < _COMMITTED:
                self._give_up(one_shot)
            elif each is not None and one_shot.state not in (_VOTING, _RECOVERED):
                self._tell_outcome(one_shot, each)

    def check(self) -> None:
        pool, self.check_at = self._pool, inf
        for one_shot in list(self._active.values()):
            limit = one_shot.patience if one_shot.state == _VOTING else pool.hold_seconds
            deadline = one_shot.changed_at + max(limit, one_shot.patience)
            if pool.now < deadline:
                self.check_at = min(self.check_at, deadline)
            elif one_shot.state == _VOTING:
                self._note_overdue(one_shot)
            else:
                self._give_up(one_shot)

    def _send(self, one_shot: _OneShot, each: _SentSlice) -> None:
        stream, each.is_sent = each.stream, True
        parts: list[Part] = []
        for index, part in enumerate(each.parts):
            session = part.pipeline.session
            key = 0 if session.gone else stream.open_client(session, False).key
            parts.append(Part(key, part.commands, each.has_pieces[index], part.microseconds))
        shards = [other.stream.shard for other in one_shot.in_order]
        patience_ms = int(one_shot.patience * 1000)
        stream.send(
            Slice(one_shot.number, shards, one_shot.now, one_shot.waits, patience_ms, parts)
        )

    def _take_grant(self, one_shot: _OneShot, each: _SentSlice, has_waited: bool) -> None:
        each.has_locks = True
        if has_waited:
            self._contended_until = self._pool.now + _CONTENDED_SECONDS
        if one_shot.state == _VOTING:
            self._note_progress(one_shot)
            for later in one_shot.in_order:
                if not later.is_sent:
                    self._send(one_shot, later)
                    break

    def _take_refusal(self, one_shot: _OneShot, clients: list[int]) -> None:
        if len(clients) == 0:
            self._contended_until = self._pool.now + _CONTENDED_SECONDS
        if one_shot.state < _RECOVERED:
            self._retry(one_shot, clients)

    def _take_replies(
        self, one_shot: _OneShot, each: _SentSlice, replies: list[list[bytes]]
    ) -> None:
        if one_shot.state >= _COMMITTED:
            return
        each.take_replies(replies)
        self._note_progress(one_shot)
        if one_shot.state != _ABORTING and all(other.has_replies for other in one_shot.in_order):
            self.commits += 1
            self._usual_seconds += (self._pool.now - one_shot.began_at - self._usual_seconds) / 8
            for member in self._decide(one_shot, _COMMITTED):
                member.pipeline.committed(member)

    def _note_overdue(self, one_shot: _OneShot) -> None:
        """Others need not wait for the slow shards. Nor need its own members, or their keys."""
        self._make_way(one_shot)
        for each in one_shot.in_order:
            if each.is_sent and not each.has_replies:
                each.stream.overdue = one_shot.number
        if any(each.has_locks for each in one_shot.in_order):
            one_shot.is_overdue = True
            self._abort(one_shot)

    def _abort(self, one_shot: _OneShot) -> None:
        if not all(each.is_sent for each in one_shot.in_order):
            self._retry(one_shot, [])
            return
        one_shot.state = _ABORTING
        self._make_way(one_shot)
        self._note_progress(one_shot)
        for each in one_shot.in_order:
            self._tell_outcome(one_shot, each)

    def _retry(self, one_shot: _OneShot, refused: list[int]) -> None:
        self.aborts += 1
        for member in self._decide(one_shot, _ABORTED):
            pipeline = member.pipeline
            pipeline.timeouts += one_shot.is_overdue
            pipeline.aborted(member, pipeline.session.id in refused, one_shot.has_lost_a_stream)
        self._drop_if_ended(one_shot)

    def _give_up(self, one_shot: _OneShot) -> None:
        """The shards finish it by themselves."""
        self._make_way(one_shot)
        self._drop(one_shot)
        for member in one_shot.members:
            member.pipeline.outcome_unknown(member)

    def _decide(self, one_shot: _OneShot, state: i64) -> list[Split]:
        members, one_shot.members, one_shot.state = one_shot.members, [], state
        self._make_way(one_shot)
        self._note_progress(one_shot)
        for each in one_shot.in_order:
            each.parts, each.has_ended = [], each.has_ended or not each.is_sent
            self._tell_outcome(one_shot, each)
        return members

    def _tell_outcome(self, one_shot: _OneShot, each: _SentSlice) -> None:
        is_commit = one_shot.state == _COMMITTED
        delay = _OUTCOME_SECONDS if is_commit and not each.is_awaited else 0.0
        if not each.has_ended:
            each.stream.send(Outcome(one_shot.number, is_commit), delay)

    def _drop_if_ended(self, one_shot: _OneShot) -> None:
        if one_shot.state >= _COMMITTED and all(each.has_ended for each in one_shot.in_order):
            self._drop(one_shot)
            if one_shot.state == _COMMITTED:
                for stream in one_shot.slices:
                    stream.send(Settled(one_shot.number), UNHURRIED_SECONDS)

    def _drop(self, one_shot: _OneShot) -> None:
        self._active.pop(one_shot.number, None)
        for stream in one_shot.slices:
            if stream.overdue == one_shot.number:
                stream.overdue = 0

    def _note_progress(self, one_shot: _OneShot) -> None:
        one_shot.changed_at = self._pool.now
        self.check_at = min(self.check_at, self._pool.now + one_shot.patience)

    def _make_way(self, one_shot: _OneShot) -> None:
        if self._current is one_shot:
            self._current = None
            waiting, self._waiting = self._waiting, []
            for pipeline in waiting:
                pipeline.unpause()
