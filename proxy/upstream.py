"""A pipelined connection to a node, shared by clients or private to one.

    state        event                              next
    dialling     the secret is proved               handshaking: sends PROXY READY and ATTACH
    handshaking  both succeed                       open: sends the buffered requests
    handshaking  LOADING, or a "!" reply            closed: all requests are returned for a retry
    handshaking  another error                      closed: all requests get that error
    open         a "!" reply                        closed: all requests are returned for a retry
    any          the link ends, or the node fails   closed: see `abort`

Invariants:
- Replies match requests by order alone.
- No request is sent before the handshake succeeds, so none runs as the wrong user.
- A node that turns a request away answers with "!" in place of "-", and runs nothing after it.
- When the connection closes, each unanswered request goes back to its pipeline exactly once.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Final

from mypy_extensions import i64

from slotwise.node.wire.interfaces import Outlet, Receiver
from slotwise.node.wire.reply import Reply, encode_request
from slotwise.node.wire.responses import ResponseSplitter
from slotwise.proxy.request import NodeRun, Request

if TYPE_CHECKING:
    from slotwise.proxy.pipeline import Pipeline
    from slotwise.proxy.pool import Pool

UNREACHABLE: Final = b"-CLUSTERDOWN The shard cannot be reached; the command did not run\r\n"
UNKNOWN_OUTCOME: Final = (
    b"-UNKNOWN The node was lost before it answered; the command may or may not have run\r\n"
)

READY: Final = [b"PROXY", b"READY"]

# The default user while it has no password.
OPEN_LOGIN: Final = [b"default", b""]

# Requests that wait this long for their connection count as held.
_SLOW_SECONDS: Final = 0.1
_TURNED_AWAY: Final = 0x21
_ERROR: Final = 0x2D


class Route:
    """The connections for clients that have the same login, protocol and database."""

    def __init__(self, login: list[bytes], resp3: bool, db: int) -> None:
        # A user's name and the hash of the password that was given.
        self.login = login
        self.resp3 = resp3
        self.db = db
        self.clients: i64 = 0
        self.shared: dict[NodeRun, Upstream] = {}
        self.idle: dict[NodeRun, list[Upstream]] = {}

    def handshake(self, is_private: bool) -> list[list[bytes]]:
        """It sets the connection's whole identity, so it can also be used to change that."""
        attach = [b"PROXY", b"ATTACH", b"PRIVATE" if is_private else b"SHARED", b"%d" % self.db]
        return [READY, attach + self.login + [b"3" if self.resp3 else b"2"]]


class LoginRoute(Route):
    """For checking logins: its connections are attached to no user."""

    def handshake(self, is_private: bool) -> list[list[bytes]]:
        return [READY]


class Upstream(Receiver):
    def __init__(self, pool: Pool, route: Route, peer: NodeRun, is_private: bool) -> None:
        self.route = route
        self.peer = peer
        self.is_private = is_private
        # Kept by one client between requests, for WATCH.
        self.is_pinned = False
        # Whether its login, protocol or database may no longer be its route's.
        self.is_dirty = False
        self.is_closed = False
        self.used_at = pool.now
        # Its client id at the node, for CLIENT UNBLOCK; empty until it has attached.
        self.client_id = b""
        # The digests of scripts whose source was sent on this connection.
        self.scripts: set[bytes] = set()
        self.outstanding: i64 = 0
        self._pool = pool
        self._outlet: Outlet | None = None
        self._splitter = ResponseSplitter()
        self._buffer = Reply()
        self._requests: deque[Request] = deque()
        self._buffered: i64 = 0
        self._handshake_left: i64 = 1

    def opened(self, outlet: Outlet) -> None:
        self._outlet = outlet
        if self.is_closed:
            outlet.abort()
            return
        handshake = self.route.handshake(self.is_private)
        self._handshake_left = len(handshake)
        outlet.send(b"".join([encode_request(args) for args in handshake]))

    def send(self, request: Request) -> None:
        request.write_to(self._buffer)
        self._requests.append(request)
        self.outstanding += 1
        if request.has_script and self.is_private and self not in self._pool.scripting:
            self._pool.scripting[self] = (self._pool.now, int(request.slot))
        self._buffered += 1
        if self._buffered == 1:
            self._pool.unflushed.append(self)

    def flush(self) -> None:
        outlet = self._outlet
        if outlet is not None and self._handshake_left == 0 and self._buffered > 0:
            self._buffered = 0
            self.used_at = self._pool.now
            outlet.send(self._buffer.take())
            if self._buffer.overflowed:
                self.abort()

    def received(self, data: bytes) -> None:
        splitter = self._splitter
        splitter.feed(data)
        while not self.is_closed:
            reply = splitter.next()
            if reply is None:
                break
            if self._handshake_left > 0:
                self._shake_hands(reply)
            elif self.outstanding == 0:
                self.abort()
            elif reply[0] == _TURNED_AWAY:
                self._give_back(b"-" + reply[1:])
            else:
                self._deliver(reply)

    def abort(self) -> None:
        """Close it. A write that was sent may have run, so it gets UNKNOWN; the rest is retried."""
        sent = self.outstanding - self._buffered
        requests = self._close()
        writers: set[Pipeline] = set()
        for index in range(len(requests) - 1, -1, -1):
            request = requests[index]
            # A read that is tried again must not see a write that came after it.
            if index < sent and (request.writes or request.sender in writers):
                writers.add(request.sender)
                request.sender.answered(request, UNKNOWN_OUTCOME)
            else:
                request.was_lost = request.was_lost or index < sent
                request.sender.returned(request, UNREACHABLE, False)

    def closed(self) -> None:
        self.abort()

    def _deliver(self, reply: bytes) -> None:
        request = self._requests.popleft()
        if request.unread > 0:
            request.unread -= 1
            self._requests.appendleft(request)
            return
        self.outstanding -= 1
        if self.is_private and self.outstanding == 0:
            self._pool.scripting.pop(self, None)
            self.is_pinned = self.is_pinned or request.pins
            if not self.is_pinned:
                self._pool.release(self)
        request.sender.answered(request, reply)

    def _shake_hands(self, reply: bytes) -> None:
        if reply.startswith((b"-LOADING", b"!")):
            self._give_back(b"-" + reply[1:])
            return
        if reply[0] == _ERROR:
            for request in self._close():
                request.sender.refused(request, reply)
            return
        if reply.startswith(b":"):
            self.client_id = reply[1:-2]
        self._handshake_left -= 1
        is_late = self._handshake_left == 0 and self._pool.now - self.used_at > _SLOW_SECONDS
        if is_late and any(request.sender.has_lost_client() for request in self._requests):
            self._give_back(UNREACHABLE)
        else:
            self._pool.unflushed.append(self)

    def _give_back(self, reason: bytes) -> None:
        for index, request in enumerate(self._close()):
            request.sender.returned(request, reason, index == 0)

    def _close(self) -> list[Request]:
        requests = list(self._requests)
        self._requests.clear()
        self.outstanding = self._buffered = 0
        if not self.is_closed:
            self.is_closed = True
            self._pool.forget(self)
            if self._handshake_left > 0:
                self._pool.ask_last(self.peer)
            if self._outlet is not None:
                self._outlet.abort()
        return requests
