"""Answers one HTTP request on each connection."""

from collections.abc import Callable
from http import HTTPStatus

import h11

from slotwise.node.config.general import BIND
from slotwise.node.engine.engine import Engine
from slotwise.node.metrics.settings import METRICS_PORT
from slotwise.node.network.pending import PendingConnections
from slotwise.node.system.scheduler import Scheduler
from slotwise.node.wire.errors import encoded
from slotwise.node.wire.interfaces import Duplex, Receiver
from slotwise.node.wire.listener import listen
from slotwise.node.wire.reactor import Reactor

MOST_CONNECTIONS = 64
CONNECTION_SECONDS = 10.0
MOST_REQUEST_BYTES = 8192


class Endpoint:
    def __init__(
        self, scheduler: Scheduler, metrics: Callable[[], str], unready_reason: Callable[[], str]
    ) -> None:
        """`unready_reason` says why the process is not ready, or nothing if it is."""
        self.pending = PendingConnections(MOST_CONNECTIONS, CONNECTION_SECONDS, scheduler)
        self._metrics = metrics
        self._unready_reason = unready_reason

    def welcome(self, link: Duplex) -> None:
        link.receiver = _Exchange(self, link)
        self.pending.add(link)

    def respond(self, request: h11.Request) -> tuple[HTTPStatus, str]:
        if request.method != b"GET":
            return HTTPStatus.METHOD_NOT_ALLOWED, ""
        match request.target.partition(b"?")[0]:
            case b"/metrics":
                return HTTPStatus.OK, self._metrics()
            case b"/live":
                return HTTPStatus.OK, "alive"
            case b"/ready":
                if reason := self._unready_reason():
                    return HTTPStatus.SERVICE_UNAVAILABLE, reason
                return HTTPStatus.OK, "ready"
        return HTTPStatus.NOT_FOUND, ""


def open_endpoint(
    reactor: Reactor, engine: Engine, metrics: Callable[[], str], unready_reason: Callable[[], str]
) -> None:
    endpoint = Endpoint(reactor.scheduler, metrics, unready_reason)
    listen(reactor, engine.config[BIND], engine.config[METRICS_PORT], endpoint.welcome)


class _Exchange(Receiver):
    def __init__(self, endpoint: Endpoint, link: Duplex) -> None:
        self._endpoint = endpoint
        self._link = link
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=MOST_REQUEST_BYTES)
        self._is_answered = False

    def received(self, data: bytes) -> None:
        if self._is_answered:
            return
        self._http.receive_data(data[: MOST_REQUEST_BYTES + 1])
        try:
            request = self._http.next_event()
        except h11.RemoteProtocolError as error:
            self._answer(HTTPStatus(error.error_status_hint), "")
            return
        if isinstance(request, h11.Request):
            self._answer(*self._endpoint.respond(request), has_body=request.method != b"HEAD")

    def input_ended(self) -> bool:
        return self._is_answered

    def closed(self) -> None:
        self._endpoint.pending.discard(self._link)

    def _answer(self, status: HTTPStatus, content: str, has_body: bool = True) -> None:
        self._is_answered = True
        body = encoded(f"{content or status.phrase}\n")
        headers = [
            ("Content-Type", "text/plain; version=0.0.4; charset=utf-8"),
            ("Content-Length", str(len(body))),
            ("Allow", "GET"),
            ("Connection", "close"),
        ]
        head = h11.Response(status_code=status, reason=status.phrase, headers=headers)
        self._link.send(self._http.send(head))
        if has_body:
            self._link.send(self._http.send(h11.Data(body)))
        self._link.close()
