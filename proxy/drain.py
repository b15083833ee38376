"""Stops a proxy without leaving a request that has run unanswered, as libraries would repeat it.

Each client goes through these states:

    FINISHING   New input is ignored. What was received runs, but for a second at most.
    RELEASED    Its blocked command is withdrawn. The client gets the item if one was popped, and
                otherwise no reply.
    CLOSED      Once every reply has left.
"""

import logging
from collections.abc import Callable
from typing import Final, cast

from slotwise.node.clients.inspection import is_blocked
from slotwise.node.wire.requests import RequestParser
from slotwise.proxy.multistep import MultistepCommand, current_command
from slotwise.proxy.services import ProxyServices
from slotwise.proxy.session import Session

log: Final = logging.getLogger(__name__)

_POLL_SECONDS: Final = 0.01
_INPUT_SECONDS: Final = 1.0
# Longer than a failover, and shorter than the ten seconds that Docker allows.
_MOST_SECONDS: Final = 6.0


class Drain:
    def __init__(self, proxy: ProxyServices, done: Callable[[], None]) -> None:
        """No new client may come in from now on."""
        self._engine = proxy.engine
        self._done = done
        self._began = self._engine.scheduler.now()
        proxy.pool.is_draining = True
        for client in self._engine.clients.values():
            client.ignore_input()
        self._engine.scheduler.soon(self._poll)

    def _poll(self) -> None:
        clients, scheduler = self._engine.clients, self._engine.scheduler
        seconds = scheduler.now() - self._began
        if not clients or seconds > _MOST_SECONDS:
            if clients:
                log.warning("Stopping with %d clients that still await replies", len(clients))
            self._done()
            return
        for client in list(clients.values()):
            self._advance(cast(Session, client), seconds < _INPUT_SECONDS)
        scheduler.after(_POLL_SECONDS, self._poll)

    def _advance(self, session: Session, may_start_more: bool) -> None:
        if not may_start_more or is_blocked(session):
            session.parser, session.postponed = RequestParser(), None
        has_more = session.in_run_queue or session.stalled or not session.pipeline().is_idle()
        if is_blocked(session):
            for request in current_command(session).asked or ():
                if request.renew is not None:
                    session.pipeline().withdraw(request)
        elif not (has_more or isinstance(session.wait, MultistepCommand)):
            session.close_after_reply()
