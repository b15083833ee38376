"""One client's open requests: sends each when ordering allows, retries it, and replies in order.

A request is queued (no `reply`), in flight (`is_in_flight`), answered (it has a `reply`), or
replied (it is before `_replied`):

    state      event                                        next
    queued     it has a primary, and can overtake nothing   in flight
    queued     it has no primary                            queued: the pipeline pauses
    queued     the hold timeout passes                      answered: CLUSTERDOWN
    in flight  the node's reply                             answered
    in flight  the node turns it away, or one ahead of it   queued, or answered if that is final
    in flight  the link ends, and it is unsent or a read    queued
    in flight  the link ends after a write was sent         answered: UNKNOWN, as are reads ahead
    answered   every earlier request is replied             replied

The pipeline as a whole is sending, paused (until a new map or the next retry), rewound (a request
came back, so it waits for all that is in flight), or validating a `groups.ReadGroup`.

Invariants:
- Replies reach the client in the order of its requests.
- A write that may have run is never sent again. A blocking pop carries a token that makes a retry
  safe, so it does not count as a write here.
- Under `strict`, all that is in flight is on one connection. Under `per-shard` it may be on several
  shared ones, chosen by the same map. The exceptions are a ReadGroup, and the unordered or pinned
  requests of a multistep command.
- A node runs nothing behind a request that it turns away, and a rewound pipeline starts again at
  its oldest unanswered request, so a retry is never overtaken.
- While a ReadGroup is being validated, nothing else is sent and no reply reaches the client.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from mypy_extensions import i64

from slotwise.proxy.groups import (
    ReadGroup,
    are_costly_singly,
    are_plain_reads,
    as_transaction,
    distribute_replies,
    hopping_stretch,
)
from slotwise.proxy.request import NodeRun, Request
from slotwise.proxy.upstream import UNREACHABLE, Upstream

if TYPE_CHECKING:
    from slotwise.proxy.pool import Pool
    from slotwise.proxy.session import Session

# A client may have this many requests open. Large replies shrink the window, since nodes send
# them whether or not the client reads.
_WIDEST_WINDOW: Final = 1024
_FIRST_WINDOW: Final = 128
_NARROWEST_WINDOW: Final = 4
_WINDOW_BYTES: Final = 4 * 1024**2
_MANY_HOPPING_CLIENTS: Final = 5
# A blocked command's failures count as separate outages if they are further apart than this.
_OUTAGE_GAP_SECONDS: Final = 3.0
_FINAL_REFUSALS: Final = (b"-NOPERM", b"-ERR", b"-BUSY", b"-NOAUTH")
_LOGIN_FAILURES: Final = (b"-WRONGPASS", b"-NOAUTH")


class Pipeline:
    def __init__(self, pool: Pool, session: Session) -> None:
        self.pool = pool
        self._session = session
        self._pending: list[Request] = []
        # Those before `_replied` are replied; those before `_next` are answered or in flight.
        self._replied: i64 = 0
        self._next: i64 = 0
        self._in_flight: i64 = 0
        self._window: i64 = _FIRST_WINDOW
        self._request_bytes: i64 = 0
        self._reply_bytes: i64 = 0
        # The connection last used, and the map by which the requests in flight were routed.
        self._last_upstream: Upstream | None = None
        self._generation: i64 = 0
        self._reads: ReadGroup | None = None
        self._reads_were_disturbed = False
        self._is_hopping = False
        self._is_scheduled = False
        self._is_paused = False
        self._outage_began = 0.0
        self._last_failure = 0.0

    def is_idle(self) -> bool:
        return len(self._pending) == 0

    def is_full(self) -> bool:
        return len(self._pending) >= self._window or self._request_bytes > _WINDOW_BYTES

    def has_lost_client(self) -> bool:
        return self._session.outlet.peer_has_left()

    def add(self, request: Request, size: i64) -> None:
        self._pending.append(request)
        self._request_bytes += size
        self._schedule()

    def pause(self) -> None:
        """Send nothing for a moment, or until there is a new map."""
        if not self._is_paused:
            self._is_paused = True
            self.pool.retry_later(self)

    def unpause(self) -> None:
        self._is_paused = False
        self._schedule()

    def advance(self) -> None:
        self._is_scheduled = False
        pending = self._pending
        if self._reads is not None and self._in_flight == 0:
            self._check_reads(self._reads)
        while self._next < len(pending) and not self._is_paused and self._reads is None:
            request = pending[self._next]
            if request.reply is None and not request.is_in_flight and not self._send(request):
                break
            self._next += 1
        self._reply()

    def answered(self, request: Request, reply: bytes) -> None:
        self._in_flight -= 1
        request.is_in_flight = False
        if len(request.members) > 0:
            if not distribute_replies(request, reply):
                self._rewind()
        else:
            request.reply = reply
            if request.has_script:
                self.pool.scripts.learn(request, reply)
        self._reply()
        if self._in_flight == 0 and len(self._pending) > 0:
            self._schedule()

    def refused(self, request: Request, reply: bytes) -> None:
        """The node rejected the connection's handshake."""
        self.answered(request, reply)
        if reply.startswith(_LOGIN_FAILURES):
            # The client logs in afresh when it reconnects.
            self._session.close_after_reply()

    def returned(self, request: Request, reason: bytes, is_cause: bool) -> None:
        """The request had no effect. Unless `is_cause`, `reason` is not about this request."""
        is_final = reason.startswith(_FINAL_REFUSALS)
        # On a private connection, a request meant for one shard would run on the whole cluster.
        may_go_private = not (request.is_private or request.is_unordered)
        is_locked_out = may_go_private and reason.startswith((b"-TRYAGAIN", b"-SPANS"))
        if request.pinned is not None or self._reads is not None:
            self._reads_were_disturbed = True
            self.answered(request, b"")
            return
        if is_final and is_cause and len(request.members) == 0:
            self._give_up(request, reason)
            return
        if not (is_final or is_locked_out):
            if self._hold_has_expired():
                self._give_up(request, UNREACHABLE if reason.startswith(b"-MOVED") else reason)
                return
            self.pause()
        self._in_flight -= 1
        request.is_in_flight = False
        request.is_private = request.is_private or (is_locked_out and is_cause)
        for member in request.members:
            member.is_in_flight = member.is_groupable = False
        self._rewind()

    def _give_up(self, request: Request, reason: bytes) -> None:
        if reason is not UNREACHABLE:
            self._session.count_error(reason)
        self.answered(request, reason)

    def _rewind(self) -> None:
        # Nothing more is sent until nothing is in flight, so no retry is overtaken.
        self._generation = -1
        self._next = self._replied
        self._schedule()

    def _send(self, request: Request) -> bool:
        """Returns whether to go on to the next request."""
        pool = self.pool
        if self._session.gone:
            request.reply = b""
            return True
        if self._last_failure != 0.0 and self.has_lost_client():
            # A library that has given up sends the request again, so it must not run late.
            self._session.discard_input()
            request.reply = UNREACHABLE
            return True
        if request.pinned is not None:
            return self._send_pinned(request, request.pinned)
        peer = pool.peer_for(request)
        if peer is None or peer.is_settling:
            return self._hold(request)
        if not pool.keeps_order and 0 < request.colocated_in < pool.generation:
            # It may span shards by now, and must then not run beside requests for its other keys.
            request.is_private = True
        if self._in_flight == 0:
            self._generation = pool.generation
            if pool.keeps_order and self._next + 2 < len(self._pending):
                members = hopping_stretch(self._pending, self._next, pool.owners)
                if len(members) > 0 and are_plain_reads(members) and self._start_reads(members):
                    return False
                if len(members) > 0 and not self._prefers_hopping(members):
                    request = as_transaction(members)
            if request.is_splittable and request.is_scattered and self._start_reads([request]):
                return False
        elif not request.is_unordered:
            return self._send_behind(request, peer)
        self._dispatch(request, pool.connection(request.route, peer, request.is_private))
        return True

    def _prefers_hopping(self, members: list[Request]) -> bool:
        """Whether to send these one shard at a time, not as a transaction. Many clients that do
        so share each round trip, which then costs less than their transactions would."""
        if are_costly_singly(members):
            return False
        if not self._is_hopping:
            self._is_hopping = True
            self.pool.hopping += 1
        if self.pool.hopping < _MANY_HOPPING_CLIENTS:
            return False
        for member in members:
            member.is_groupable = False
        return True

    def _start_reads(self, members: list[Request]) -> bool:
        reads = ReadGroup(members, self.pool.owners)
        if not reads.is_possible():
            reads.give_up()
            return False
        self._reads, self._reads_were_disturbed = reads, False
        self._send_round(reads.first_round)
        return True

    def _check_reads(self, reads: ReadGroup) -> None:
        if self._reads_were_disturbed or self._generation != self.pool.generation:
            reads.give_up()
        else:
            self._send_round(reads.next_round())
        if self._in_flight == 0:
            self._reads = None

    def _send_round(self, requests: list[Request]) -> None:
        for request in requests:
            peer = self.pool.owners[request.slot]
            assert peer is not None
            self._dispatch(request, self.pool.connection(request.route, peer, False))

    def _send_behind(self, request: Request, peer: NodeRun) -> bool:
        """Send the request while earlier ones are in flight, if that keeps the order."""
        upstream, pool = self._last_upstream, self.pool
        if upstream is None or upstream.is_closed or self._generation != pool.generation:
            return False
        if upstream.peer is peer and upstream.is_private == request.is_private:
            self._dispatch(request, upstream)
        elif pool.keeps_order or upstream.is_private or request.is_private:
            return False
        else:
            self._dispatch(request, pool.connection(request.route, peer, False))
        return True

    def _send_pinned(self, request: Request, upstream: Upstream) -> bool:
        if upstream.is_closed:
            request.reply = b""
        else:
            self._dispatch(request, upstream)
        return True

    def _dispatch(self, request: Request, upstream: Upstream) -> None:
        if request.has_script:
            self.pool.scripts.complete(request, upstream)
        if upstream.is_private:
            if request.via is not None and request.renew is not None:
                request.args = request.renew()
            request.via = upstream
        # A refused group is retried member by member, so nothing may be sent behind it.
        self._last_upstream = upstream if len(request.members) == 0 else None
        self._in_flight += 1
        request.is_in_flight = True
        upstream.send(request)

    def _hold(self, request: Request) -> bool:
        if not self.pool.may_come_up(request) or self._hold_has_expired():
            request.reply = UNREACHABLE
            return True
        self.pause()
        return False

    def _hold_has_expired(self) -> bool:
        now, wait = self.pool.now, self._session.wait
        is_blocked = wait is not None and wait.counts_as_blocked
        is_new_outage = is_blocked and now - self._last_failure > _OUTAGE_GAP_SECONDS
        if self._last_failure == 0.0 or is_new_outage:
            self._outage_began = now
        self._last_failure = now
        return now - self._outage_began >= self.pool.hold_seconds

    def _schedule(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            self.pool.scheduled.append(self)

    def _reply(self) -> None:
        pending, session = self._pending, self._session
        if self._reads is not None:
            return
        while self._replied < len(pending):
            request = pending[self._replied]
            reply = request.reply
            if reply is None:
                if not session.is_lingering and session.reply.size() > 0:
                    self.pool.flush_soon(session)
                return
            self._replied += 1
            if request.is_shown:
                self._reply_bytes += len(reply)
                session.show(reply)
        if len(pending) > 0:
            self._reset()
            session.all_replied()

    def _reset(self) -> None:
        if self._reply_bytes > _WINDOW_BYTES:
            fitting = self._replied * _WINDOW_BYTES // self._reply_bytes
            self._window = max(_NARROWEST_WINDOW, fitting)
        elif self._replied >= self._window:
            self._window = min(_WIDEST_WINDOW, self._window * 2)
        if self._is_hopping:
            self._is_hopping = False
            self.pool.hopping -= 1
        self._pending = []
        self._replied = self._next = self._request_bytes = self._reply_bytes = 0
        self._last_failure = 0.0
