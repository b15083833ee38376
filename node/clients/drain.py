"""Closes connections without leaving a request that has run unanswered, as libraries would send it
again. This is how a process stops, and how CLIENT KILL, a timeout or a revoked login end a client.

Each client goes through these states:

    FINISHING   New input is ignored. What was received may still run, for a given time.
    RELEASED    It starts nothing more. A wait that has had no effect is withdrawn: the client gets
                the item if one was popped, and otherwise no reply.
    CLOSING     The engine has forgotten it, and its last replies are leaving.
    CLOSED      Once they have left, or by force after `MOST_SECONDS`.
"""

import logging
from collections.abc import Callable, Iterable
from typing import Final

from slotwise.node.clients.inspection import is_blocked
from slotwise.node.engine.client import Client
from slotwise.node.system.scheduler import Scheduler
from slotwise.node.wire.requests import RequestParser

log: Final = logging.getLogger(__name__)

_POLL_SECONDS: Final = 0.01
# Longer than a failover, and shorter than the ten seconds that Docker allows.
MOST_SECONDS: Final = 6.0


class Drain:
    def __init__(
        self,
        scheduler: Scheduler,
        clients: Iterable[Client],
        done: Callable[[], object] = bool,
        input_seconds: float = 0.0,
    ) -> None:
        """`done` may be called at once."""
        self._scheduler = scheduler
        self._clients = list(clients)
        self._done = done
        self._began = scheduler.now()
        self._input_seconds = input_seconds
        for client in self._clients:
            client.ignore_input()
        self._poll()

    def _poll(self) -> None:
        seconds = self._scheduler.now() - self._began
        for client in self._clients:
            if not client.gone:
                _advance(client, seconds < self._input_seconds)
        self._clients = [client for client in self._clients if not client.gone]
        if self._clients and seconds < MOST_SECONDS:
            self._scheduler.after(_POLL_SECONDS, self._poll)
            return
        if self._clients:
            log.warning("Closing %d clients that still await replies", len(self._clients))
        for client in self._clients:
            client.kill()
        self._done()


def disconnect(client: Client) -> None:
    """It starts no further request. One that ends its own connection still gets that reply."""
    if client.running:
        client.close_after_reply()
    elif is_proxys(client):
        client.kill()
    else:
        Drain(client.engine.scheduler, [client])


def is_proxys(client: Client) -> bool:
    """A proxy's stream and its clients need no drain: resuming the stream tells what has run."""
    return client.stream is not None or client.carrier is not None


def _advance(client: Client, may_start_more: bool) -> None:
    if not may_start_more or is_blocked(client):
        if client.wait is not None:
            client.wait.release(client)
        client.parser, client.postponed = RequestParser(), None
    elif client.in_run_queue or client.stalled:
        return
    if client.wait is not None or client.has_open_requests():
        return
    if client.unsent() == 0:
        client.outlet.close()
        client.closed()
    else:
        client.close_after_reply()
        client.engine.drop(client)
