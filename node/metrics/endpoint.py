"""Answers one HTTP request on each connection."""

import re
from collections.abc import Callable
from http import HTTPStatus

from slotwise.node.config.general import BIND
from slotwise.node.engine.engine import Engine
from slotwise.node.metrics.settings import METRICS_PORT
from slotwise.node.network.pending import PendingConnections
from slotwise.node.system.scheduler import Scheduler
from slotwise.node.wire.ends import Duplex, Receiver
from slotwise.node.wire.errors import encoded
from slotwise.node.wire.listener import listen
from slotwise.node.wire.reactor import Reactor

MOST_CONNECTIONS = 64
CONNECTION_SECONDS = 10.0
MOST_REQUEST_BYTES = 8192

_REQUEST_LINE = re.compile(rb"([A-Z]+) (/[^ ?]*)\S* HTTP/1\.[01]\r\n")


class Endpoint:
    def __init__(
        self, scheduler: Scheduler, metrics: Callable[[], str], hindrance: Callable[[], str]
    ) -> None:
        """`hindrance` says why the process is not ready, or nothing if it is."""
        self.pending = PendingConnections(MOST_CONNECTIONS, CONNECTION_SECONDS, scheduler)
        self._metrics = metrics
        self._hindrance = hindrance

    def welcome(self, link: Duplex) -> None:
        link.receiver = _Exchange(self, link)
        self.pending.add(link)

    def respond(self, request: bytes) -> bytes:
        line = _REQUEST_LINE.match(request)
        if line is None:
            return _response(HTTPStatus.BAD_REQUEST)
        if line[1] != b"GET":
            return _response(HTTPStatus.METHOD_NOT_ALLOWED)
        match line[2]:
            case b"/metrics":
                return _response(HTTPStatus.OK, self._metrics())
            case b"/live":
                return _response(HTTPStatus.OK, "alive")
            case b"/ready":
                if hindrance := self._hindrance():
                    return _response(HTTPStatus.SERVICE_UNAVAILABLE, hindrance)
                return _response(HTTPStatus.OK, "ready")
        return _response(HTTPStatus.NOT_FOUND)


def open_endpoint(
    reactor: Reactor, engine: Engine, metrics: Callable[[], str], hindrance: Callable[[], str]
) -> None:
    endpoint = Endpoint(reactor.scheduler, metrics, hindrance)
    listen(reactor, engine.config[BIND], engine.config[METRICS_PORT], endpoint.welcome)


class _Exchange(Receiver):
    def __init__(self, endpoint: Endpoint, link: Duplex) -> None:
        self._endpoint = endpoint
        self._link = link
        self._request = b""
        self._is_answered = False

    def received(self, data: bytes) -> None:
        if self._is_answered:
            return
        self._request += data[: MOST_REQUEST_BYTES - len(self._request)]
        if b"\r\n\r\n" in self._request:
            self._answer(self._endpoint.respond(self._request))
        elif len(self._request) == MOST_REQUEST_BYTES:
            self._answer(_response(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE))

    def input_ended(self) -> bool:
        return self._is_answered

    def closed(self) -> None:
        self._endpoint.pending.discard(self._link)

    def _answer(self, response: bytes) -> None:
        self._is_answered = True
        self._link.send(response)
        self._link.close()


def _response(status: HTTPStatus, content: str = "") -> bytes:
    body = encoded(f"{content or status.phrase}\n")
    head = (
        f"HTTP/1.1 {status.value} {status.phrase}\r\n"
        "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
        f"Content-Length: {len(body)}\r\nAllow: GET\r\nConnection: close\r\n\r\n"
    )
    return head.encode() + body
