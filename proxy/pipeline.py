"""One client's open requests: sends them a step at a time, retries them, and replies in order.

A step starts at the oldest unanswered request, and takes as many as it can:

    step         for                                            how
    run          requests that start on one shard               in order, at that shard
    read         a stretch that only reads, on several shards   a run on each, checked by marks
    transaction  any other stretch that can be split            shared with other pipelines
    runs         `per-shard` order, and multistep commands      a run on each shard, unchecked

Invariants:
- A step begins only when the last has ended, and answers a prefix of what it took on each shard.
  So no request overtakes another, or a retry.
- A request is sent again only when it is known to have had no effect. Where that cannot be known it
  gets UNKNOWN, and nothing follows it on the connection.
- A request that has had to wait is dropped if its client has left, who will send it again.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from mypy_extensions import i64

from slotwise.node.engine.client import WHOLE
from slotwise.node.proxied.messages import CHANGED, CLOSED, DONE, FAILED, FATAL, LATER, Run
from slotwise.proxy.planning import spanning_stretch, stays_on_its_shard, would_be_split
from slotwise.proxy.request import (
    LOGIN,
    UNKNOWN_OUTCOME,
    UNORDERED,
    UNREACHABLE,
    Request,
    Subrequest,
)
from slotwise.proxy.split import Split
from slotwise.proxy.stream import LOST, UNKNOWN, Upstream

if TYPE_CHECKING:
    from slotwise.proxy.pool import Pool
    from slotwise.proxy.session import Session

_DEADLY: Final = (
    b"-CLUSTERDOWN Three primaries were lost while they had this request; it did not run\r\n"
)
_MOST_LOSSES: Final = 3

# A client may have this many requests open, and this much in requests or in unread replies.
_WINDOW: Final = 1024
_WINDOW_BYTES: Final = 4 * 1024**2
_REQUEST_OVERHEAD: Final = 256
# A read's first try may only fail for its old marks. After the second, it takes locks.
_READ_TRIES: Final = 2
# Failures count as separate outages if they are further apart than this: with a reply between them,
# and for a blocked command.
_GAP_SECONDS: Final = 0.1
_BLOCKED_GAP_SECONDS: Final = 3.0
# After a shorter hold a request still runs, as its client may have closed only its sending side.
_LATE_SECONDS: Final = 0.1


class Pipeline:
    def __init__(self, pool: Pool, session: Session) -> None:
        self.pool = pool
        self.session = session
        # How many of its transactions in a row were aborted as overdue.
        self.timeouts: i64 = 0
        self._pending: list[Request] = []
        self._replied: i64 = 0
        self._request_bytes: i64 = 0
        # How many runs or transactions the current step still waits for.
        self._in_flight: i64 = 0
        self._read: Split | None = None
        self._failed_reads: i64 = 0
        # When a shard refuses its part of a transaction, all the members must start again. So it
        # then takes some steps by runs, twice as many each time, and makes its stretches shorter.
        self._runs_left: i64 = 0
        self._penalty: i64 = 0
        self._longest_stretch: i64 = _WINDOW
        self._is_scheduled = self._is_paused = self._is_late = False
        self._outage_began = self._last_failure = 0.0
        self._has_replied = False

    def is_idle(self) -> bool:
        return len(self._pending) == 0

    def is_full(self) -> bool:
        return len(self._pending) >= _WINDOW or self._request_bytes > _WINDOW_BYTES

    def held(self) -> int:
        """How many of its requests wait for a shard to come back."""
        is_held = self._last_failure != 0.0 and self.pool.now - self._last_failure <= _GAP_SECONDS
        return len(self._pending) - int(self._replied) if is_held else 0

    def size(self) -> i64:
        """About how much memory its requests take."""
        return self._request_bytes + len(self._pending) * _REQUEST_OVERHEAD

    def add(self, request: Request, size: i64) -> None:
        self._pending.append(request)
        self._request_bytes += size
        self.schedule()

    def pause(self) -> None:
        """Send nothing for a moment, or until a stream opens or there is a new map."""
        if not self._is_paused:
            self._is_paused = True
            self.pool.retry_later(self)

    def unpause(self) -> None:
        self._is_paused = False
        self.schedule()

    def schedule(self) -> None:
        if not self._is_scheduled and self._in_flight == 0:
            self._is_scheduled = True
            self.pool.scheduled.append(self)

    def withdraw(self, request: Request) -> None:
        """No node may go on waiting, or pop an item, for it."""
        request.is_withdrawn = True
        if request.reply is None and request.via is not None:
            request.via.close()
        self.schedule()

    def advance(self) -> None:
        self._is_scheduled = False
        if self._in_flight > 0:
            return
        self._reply()
        session = self.session
        if self._is_paused or self.is_idle() or self._is_scheduled:
            return
        if session.gone or (self._is_late and session.outlet.peer_has_left()):
            self._cut(b"")
        elif session.unsent() <= _WINDOW_BYTES:
            self._begin_step()

    def run_ended(self, sent: Subrequest, standing: i64, error: bytes) -> None:
        self._in_flight -= 1
        read = self._read
        if read is None:
            self._take_replies(sent, standing, error)
        elif standing not in (DONE, CHANGED):
            # A run of its own meets the same obstacle, and knows what to do about it.
            self._runs_left = 1
            self._is_late = self._is_late or standing == LOST
        if self._in_flight == 0:
            if read is not None:
                self._read = None
                is_whole = read.answer(True) == len(read.requests)
                self._count_retries(read.requests)
                is_cut = standing == DONE and read.requests[0].reply is not None
                self._failed_reads = 0 if is_whole else self._failed_reads + (0 if is_cut else 1)
            self._end_step()

    def committed(self, member: Split) -> None:
        member.answer(False)
        for request in member.requests:
            if request.has_script:
                self.pool.scripts.learn(request)
        self._in_flight = self._failed_reads = self.timeouts = 0
        self._penalty //= 2
        self._longest_stretch = min(_WINDOW, self._longest_stretch * 65 // 64 + 1)
        self._end_step()

    def aborted(self, member: Split, was_refused: bool, has_lost_a_stream: bool) -> None:
        self._count_retries(member.requests)
        if was_refused:
            self._runs_left = self._penalty = min(_WINDOW, max(1, 2 * self._penalty))
            if len(member.requests) > 1:
                self._longest_stretch = max(2, len(member.requests) // 2)
        if has_lost_a_stream:
            for request in member.requests:
                request.losses += 1
        self._is_late = self._is_late or has_lost_a_stream
        self._in_flight = 0
        self._end_step()

    def outcome_unknown(self, member: Split) -> None:
        self._in_flight = 0
        if any(request.writes for request in member.requests):
            member.requests[0].reply = UNKNOWN_OUTCOME
        self._end_step()

    def hold_has_expired(self) -> bool:
        """Call it for as long as a request waits for a shard."""
        now, wait = self.pool.now, self.session.wait
        is_blocked = wait is not None and wait.counts_as_blocked
        gap = now - self._last_failure
        is_new = (
            gap > _GAP_SECONDS if self._has_replied else is_blocked and gap > _BLOCKED_GAP_SECONDS
        )
        if self._last_failure == 0.0 or is_new:
            self._outage_began = now
        self._last_failure, self._has_replied = now, False
        self._is_late = self._is_late or now - self._outage_began > _LATE_SECONDS
        return now - self._outage_began >= self.pool.hold_seconds

    def _begin_step(self) -> None:
        pool, head = self.pool, self._pending[self._replied]
        if head.form >= UNORDERED or (not pool.keeps_order and stays_on_its_shard(head, pool)):
            self._send_runs()
            return
        if self._runs_left > 0:
            self._runs_left -= 1
        else:
            stretch = spanning_stretch(self._pending, self._replied, self._longest_stretch, pool)
            if len(stretch) > 0:
                self._send_stretch(stretch)
                return
        self._send_run(head)

    def _send_run(self, head: Request) -> None:
        stream = self._stream_or_hold(head)
        if stream is None:
            return
        pool, sent = self.pool, self._new_run(stream)
        for index in range(self._replied, len(self._pending)):
            request = self._pending[index]
            if request.reply is not None:
                continue
            if request is not head and (
                pool.owners[request.slot] is not stream or would_be_split(request, pool)
            ):
                break
            self._add_to_run(sent, request)
        self._start(sent)

    def _send_runs(self) -> None:
        runs: dict[Upstream, Subrequest] = {}
        for index in range(self._replied, len(self._pending)):
            request = self._pending[index]
            if request.reply is not None:
                continue
            if request.form < UNORDERED and not stays_on_its_shard(request, self.pool):
                break
            stream = self._stream_or_hold(request)
            if stream is not None:
                if stream not in runs:
                    runs[stream] = self._new_run(stream)
                self._add_to_run(runs[stream], request)
        for sent in runs.values():
            self._start(sent)

    def _send_stretch(self, stretch: list[Request]) -> None:
        pool = self.pool
        if self._failed_reads < _READ_TRIES and not any(each.writes for each in stretch):
            read = self._read = Split(self, stretch, pool.owners)
            now = pool.time_at(list(read.parts))
            for stream, part in read.parts.items():
                key = stream.open_client(self.session, False).key
                number, has_pieces = pool.next_number(), read.has_pieces
                stream.start(
                    part, Run(number, key, part.commands, WHOLE, stream.mark, now, has_pieces)
                )
            self._in_flight = len(read.parts)
        elif pool.one_shots.has_room():
            self._in_flight = 1
            pool.one_shots.join(Split(self, stretch, pool.owners), self._request_bytes)
        else:
            self._is_paused = True
            pool.one_shots.wait_for_room(self)

    def _stream_or_hold(self, request: Request) -> Upstream | None:
        """Without one, the request has its reply, or the pipeline is paused."""
        pinned = request.pinned
        if request.is_withdrawn or (pinned is not None and not pinned.is_alive()):
            request.reply = b""
            self.schedule()
            return None
        stream = self.pool.stream_for(request) if pinned is None else pinned.stream
        if stream is not None and stream.is_open:
            return stream
        if not self.pool.may_come_up(request) or self.hold_has_expired():
            request.reply = UNREACHABLE
            self.schedule()
        else:
            self.pause()
        return None

    def _new_run(self, stream: Upstream) -> Subrequest:
        sent = Subrequest(self, stream)
        sent.requests = []
        return sent

    def _add_to_run(self, sent: Subrequest, request: Request) -> None:
        if request.renew is not None and self._last_failure != 0.0:
            request.args = request.renew()
        if request.has_script:
            self.pool.scripts.add_loads(request, sent)
        if len(request.preamble) > 0:
            sent.commands += request.preamble
        sent.commands.append(request.args)
        sent.requests.append(request)
        sent.writes = sent.writes or request.writes

    def _start(self, sent: Subrequest) -> None:
        stream, first = sent.stream, sent.requests[0]
        client = stream.open_client(self.session, first.form == LOGIN)
        if first.form >= UNORDERED:
            first.via = client
        self._in_flight += 1
        stream.start(sent, Run(self.pool.next_number(), client.key, sent.commands, first.reach))
        if self._request_bytes > _WINDOW_BYTES:
            stream.flush()

    def _take_replies(self, sent: Subrequest, standing: i64, error: bytes) -> None:
        replies = sent.replies
        end: i64 = 0
        self.pool.scripts.run_ended(sent)
        for index, request in enumerate(sent.requests):
            start = end
            end += len(request.script_loads) + len(request.preamble) + 1
            if end > len(replies):
                self._take_rest(sent, sent.requests[index:], standing, error)
                break
            request.reply = replies[end - 1]
            if request.has_script:
                self.pool.scripts.note_loads(request, sent.stream, replies[start:end])
        if standing == FATAL and sent.requests[0].form >= UNORDERED and end <= len(replies):
            self.session.closes_after_command = True
        elif standing == FATAL:
            self._cut(error)

    def _take_rest(
        self, sent: Subrequest, rest: list[Request], standing: i64, error: bytes
    ) -> None:
        """These requests of the run have no replies."""
        first = rest[0]
        if standing == UNKNOWN and any(request.writes for request in rest):
            first.reply = UNKNOWN_OUTCOME
        elif standing == FAILED:
            self.session.count_error(error)
            first.reply = error
        elif standing in (LOST, UNKNOWN):
            self._note_loss(sent, rest)
        elif standing in (LATER, CLOSED):
            self._is_late = self._is_late or self.pool.now - sent.sent_at > _LATE_SECONDS
            if first.pinned is not None:
                first.pinned.close()
            elif not self.hold_has_expired():
                self.pause()
            elif standing == CLOSED or error.startswith(b"-MOVED"):
                first.reply = UNREACHABLE
            else:
                self.session.count_error(error)
                first.reply = error
        if standing != DONE:
            self._count_retries(rest)

    def _count_retries(self, requests: list[Request]) -> None:
        for request in requests:
            self.pool.retries += request.reply is None

    def _note_loss(self, sent: Subrequest, requests: list[Request]) -> None:
        """A request may itself be what ends primaries, unless it was only waiting there."""
        self._is_late, has_expired = True, self.hold_has_expired()
        is_blocked = requests[0].renew is not None and self.pool.now - sent.sent_at > 1.0
        for request in requests:
            request.losses += sent.stream.node is not sent.lost_with and not is_blocked
            if has_expired or request.losses >= _MOST_LOSSES:
                request.reply = UNREACHABLE if has_expired else _DEADLY

    def _end_step(self) -> None:
        self._reply()
        if len(self._pending) > 0:
            self.schedule()

    def _cut(self, error: bytes) -> None:
        """Close the connection after the replies so far, and this error in place of the next."""
        self.session.discard_input()
        is_cut = False
        for request in self._pending[self._replied :]:
            if request.reply is None and not is_cut:
                request.reply, request.is_shown, is_cut = error, True, True
            elif is_cut:
                request.reply, request.is_shown = b"", False
        self.schedule()

    def _reply(self) -> None:
        pending, session, first = self._pending, self.session, self._replied
        while self._replied < len(pending):
            request = pending[self._replied]
            reply = request.reply
            if reply is None:
                break
            self._replied += 1
            # A multistep command goes no further then, so it cannot show the error itself.
            if request.is_shown or (reply is UNKNOWN_OUTCOME and request.form >= UNORDERED):
                session.show(reply)
            if request.form < UNORDERED:
                # The request stays until all are answered, and no limit would count its reply.
                request.reply = b""
            if reply is UNKNOWN_OUTCOME:
                session.discard_input()
                self._replied = len(pending)
        if self._replied > first:
            self._has_replied = True
            session.flush()
        if self._replied == len(pending) and len(pending) > 0:
            self._pending = []
            self._replied = self._request_bytes = self._failed_reads = 0
            self._last_failure, self._is_late = 0.0, False
            session.all_replied()
