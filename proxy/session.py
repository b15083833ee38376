"""One client of the proxy."""

from __future__ import annotations

from typing import Final

from mypy_extensions import i64, mypyc_attr

from slotwise.cluster.map import DEFAULT_LISTENER
from slotwise.cluster.slots import HOME_SLOT
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import LOCAL, Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Wait
from slotwise.node.wire.errors import text
from slotwise.node.wire.interfaces import Outlet
from slotwise.node.wire.reply import DEFAULT_REPLY_LIMIT
from slotwise.node.wire.requests import RequestParser
from slotwise.proxy.pipeline import Pipeline
from slotwise.proxy.pool import Pool
from slotwise.proxy.request import UNGROUPED, UNKNOWN_OUTCOME, UNORDERED, UNREACHABLE, Request
from slotwise.proxy.stream import OpenClient

# The default user while it has no password.
OPEN_LOGIN: Final = [b"default", b""]

_NO_ARGS: Final[list[bytes]] = []


@mypyc_attr(allow_interpreted_subclasses=True)
class UntilReplied(Wait):
    """Keeps a client's further requests waiting until the earlier ones have their replies."""

    def __init__(self) -> None:
        super().__init__(False)
        self.drops_on_hangup = False

    def proceed(self, session: Session) -> None:
        session.engine.resume(session)


UNTIL_REPLIED: Final = UntilReplied()


@mypyc_attr(allow_interpreted_subclasses=True)
class RequestListener:
    """Follows one client's requests, while it has CLIENT TRACKING on."""

    def submitted(self, command: Command, args: list[bytes]) -> None:
        pass

    def all_replied(self) -> None:
        pass


class Session(Client):
    def __init__(self, engine: Engine, number: int, outlet: Outlet, pool: Pool) -> None:
        super().__init__(engine, number, outlet)
        self.pool = pool
        # A user's name, and the hash of the password that was given.
        self.login = OPEN_LOGIN
        # It rises when anything may have changed that the nodes are told about the client.
        self.version: i64 = 0
        self.is_cluster_aware = False
        # The nodes' listener whose addresses it is given.
        self.listener = DEFAULT_LISTENER
        # Where its keys are watched.
        self.watching: OpenClient | None = None
        self.request_listener: RequestListener | None = None
        # It refers back to the session, so it is dropped when the client has gone.
        self._pipeline: Pipeline | None = None
        self._closes_when_replied = False
        # Whether it is closed once its multistep command has replied.
        self.closes_after_command = False

    def pipeline(self) -> Pipeline:
        pipeline = self._pipeline
        if pipeline is None:
            pipeline = Pipeline(self.pool, self)
            if not self.gone:
                self._pipeline = pipeline
        return pipeline

    def request(self, args: list[bytes], slot: i64) -> Request:
        """For a multistep command. It concerns only the shard that it is sent to."""
        request = Request(args, slot, UNORDERED)
        request.reach = LOCAL
        return request

    def submit(self, request: Request, size: i64) -> None:
        """Queue the request. The client is not read while its pipeline is full."""
        request.is_shown = self.muted == 0
        pipeline = self.pipeline()
        pipeline.add(request, size)
        if pipeline.is_full():
            self.engine.park(self, UNTIL_REPLIED)

    def answer(self, reply: bytes) -> None:
        """Reply to the current request, after those before it."""
        if self.pipeline().is_idle():
            self.reply.raw(reply)
        else:
            request = Request(_NO_ARGS, HOME_SLOT, UNGROUPED)
            request.reply = reply
            self.submit(request, len(reply))

    def show(self, reply: bytes) -> None:
        """Add to the output, which leaves with `flush`."""
        if reply is UNREACHABLE or reply is UNKNOWN_OUTCOME:
            self.count_error(reply)
        if not self.gone:
            self.reply.raw(reply)
        if self.outlet.backlog > DEFAULT_REPLY_LIMIT:
            self.reply.overflowed = True

    def count_error(self, reply: bytes) -> None:
        """For an error that no node has counted."""
        self.engine.dispatcher.stats.count_error(text(reply[1:-2]))

    def flush(self) -> None:
        self.engine.outbox.add(self)

    def all_replied(self) -> None:
        self.flush()
        wait = self.wait
        if self._closes_when_replied:
            super().close_after_reply()
        elif isinstance(wait, UntilReplied):
            wait.proceed(self)
        if self.request_listener is not None:
            self.request_listener.all_replied()

    def has_open_requests(self) -> bool:
        return not self.pipeline().is_idle()

    def open_request_bytes(self) -> i64:
        return 0 if self._pipeline is None else self._pipeline.size()

    def discard_input(self) -> None:
        self.parser = RequestParser()
        self.postponed = None
        self.close_after_reply()

    def close_after_reply(self) -> None:
        if self.pipeline().is_idle():
            super().close_after_reply()
        elif not self.gone:
            self._closes_when_replied = True
            if self.wait is None:
                self.engine.park(self, UNTIL_REPLIED)

    def drained(self) -> None:
        super().drained()
        if self._pipeline is not None and not self._pipeline.is_idle():
            self._pipeline.schedule()

    def input_ended(self) -> bool:
        self.input_closed = True
        if not self.pipeline().is_idle():
            # So that a node drops a request which has waited there for long.
            self.version += 1
            self.pool.introduce_again(self)
        return super().input_ended()

    def closed(self) -> None:
        if not self.gone:
            super().closed()
            # Its open requests keep it alive until a node answers, and no limit counts it now.
            self.parser, self.postponed = RequestParser(), None
            self.pool.close_client(self)
            self.pipeline().schedule()
            self._pipeline = None
