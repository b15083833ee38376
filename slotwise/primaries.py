"""Connections to whichever servers hold the data behind an address."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from redis.connection import AbstractConnection, ConnectionPool, SSLConnection
from redis.exceptions import AuthenticationError, RedisError, ResponseError

from slotwise.cluster.slots import SLOT_COUNT
from slotwise.node.wire.reply import encode_request

DEFAULT_ADDRESS = "127.0.0.1:6379"
PASSWORD_VARIABLE = "SLOTWISE_PASSWORD"
# By redis-py's names. Servers read the same variables, so a tool beside one needs no more.
_TLS_VARIABLES = {
    "ssl_ca_certs": "SLOTWISE_TLS_CA_CERT_FILE",
    "ssl_certfile": "SLOTWISE_TLS_CERT_FILE",
    "ssl_keyfile": "SLOTWISE_TLS_KEY_FILE",
    "ssl_password": "SLOTWISE_TLS_KEY_FILE_PASS",
}
# Python 3.13 and later would refuse an authority made by plain `openssl req -x509`, as it states
# no key usage. The servers accept it, and so do Redis and its tools.
TLS_LIKE_SERVERS = {"ssl_exclude_verify_flags": [ssl.VERIFY_X509_STRICT]}

_TLS_HINT = f" If it speaks TLS, set {_TLS_VARIABLES['ssl_ca_certs']}."

_CONNECT_SECONDS = 5
_REPLY_SECONDS = 120
_STANDALONE_SIGNS = ("cluster support disabled", "unknown command", "unknown subcommand")

Place = tuple[str, int]
# For each primary, the first and last slot of each of its ranges.
Layout = dict[Place, list[tuple[int, int]]]


class TransferError(Exception):
    """The message is one line for the user."""


class Unavailable(TransferError):
    """Trying again may help."""


class Server:
    def __init__(self, place: Place, connection: AbstractConnection) -> None:
        self.name = f"{place[0]}:{place[1]}"
        self.place = place
        self._connection: Any = connection

    def send(self, requests: bytes) -> None:
        with self._explained():
            self._connection.send_packed_command([requests])

    def reply(self) -> Any:
        """An error reply is returned, as a ResponseError."""
        try:
            return self._connection.read_response()
        except ResponseError as error:
            return error
        except RedisError:
            with self._explained():
                raise

    def checked_reply(self) -> Any:
        return self.checked(self.reply())

    def checked(self, reply: Any) -> Any:
        if isinstance(reply, ResponseError):
            raise TransferError(f"{self.name} answered: {reply}")
        return reply

    def ask(self, *args: bytes) -> Any:
        self.send(encode_request(list(args)))
        return self.reply()

    def close(self) -> None:
        self._connection.disconnect()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except AuthenticationError:
            raise TransferError(
                f"{self.name} wants a valid password; put it in {PASSWORD_VARIABLE}"
            ) from None
        except RedisError as error:
            is_plain = not isinstance(self._connection, SSLConnection)
            hint = _TLS_HINT if is_plain and "closed by server" in str(error) else ""
            raise Unavailable(f"{self.name}: {error}{hint}") from None


class Primaries:
    """A standalone node, or the port on which a proxy poses as one, is one primary of all slots."""

    def __init__(self, address: str, timeout: float = _REPLY_SECONDS) -> None:
        """`timeout` is how many seconds a server may stay silent."""
        files = {name: os.environ.get(variable) for name, variable in _TLS_VARIABLES.items()}
        scheme = "rediss" if files["ssl_ca_certs"] else "redis"
        url = address if "://" in address else f"{scheme}://{address}"
        try:
            if urlsplit(url).scheme not in ("redis", "rediss"):
                raise ValueError
            pool = ConnectionPool.from_url(
                url,
                password=os.environ.get(PASSWORD_VARIABLE),
                protocol=2,
                socket_connect_timeout=min(timeout, _CONNECT_SECONDS),
                socket_timeout=timeout,
                **(files | TLS_LIKE_SERVERS if urlsplit(url).scheme == "rediss" else {}),
            )
        except ValueError:
            raise TransferError(
                "the address must be host:port, or a redis:// or rediss:// URL"
            ) from None
        self._connect = pool.connection_class
        self._options = {"host": "127.0.0.1", "port": 6379, **pool.connection_kwargs, "db": 0}
        self._servers: dict[Place, Server] = {}
        self.entry: Place = self._options["host"], self._options["port"]
        self.layout: Layout = {}

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()

    def server(self, place: Place) -> Server:
        if place not in self._servers:
            options = {**self._options, "host": place[0], "port": place[1]}
            self._servers[place] = Server(place, self._connect(**options))
        return self._servers[place]

    def discover(self, *questions: list[bytes]) -> None:
        """Set `layout` from the first of the questions that has an answer like CLUSTER SLOTS's."""
        failures = []
        for place in dict.fromkeys([self.entry, *self.layout]):
            try:
                self.layout = self._ask_for_layout(self.server(place), questions)
                return
            except Unavailable as error:
                failures.append(error)
        raise failures[0]

    def _ask_for_layout(self, server: Server, questions: tuple[list[bytes], ...]) -> Layout:
        for question in questions:
            reply = server.ask(*question)
            if not isinstance(reply, ResponseError):
                return layout_of(reply, server.place[0])
            # Any other refusal could pass one shard off as the whole cluster.
            if not is_standalone_refusal(reply):
                raise TransferError(f"{server.name} answered: {reply}")
        return {server.place: [(0, SLOT_COUNT - 1)]}


def is_standalone_refusal(error: ResponseError) -> bool:
    return any(sign in str(error) for sign in _STANDALONE_SIGNS)


def layout_of(cluster_slots: list[Any], default_host: str) -> Layout:
    layout: Layout = {}
    for first, last, (host, port, *_), *_ in sorted(cluster_slots, key=lambda entry: entry[0]):
        layout.setdefault((host.decode() if host else default_host, port), []).append((first, last))
    if sum(last - first + 1 for ranges in layout.values() for first, last in ranges) < SLOT_COUNT:
        raise Unavailable("the cluster does not serve every slot")
    return layout
