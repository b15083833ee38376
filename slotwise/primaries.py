"""Connections to whichever servers hold the data behind an address."""

import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from redis.connection import AbstractConnection, Connection, ConnectionPool, SSLConnection
from redis.exceptions import AuthenticationError, RedisError, ResponseError

from slotwise.cluster.slots import SLOT_COUNT
from slotwise.node.network.lookup import connect_within
from slotwise.node.wire.reply import encode_request
from slotwise.node.wire.responses import ResponseSplitter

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

# Replies after which the same request may succeed.
PASSING_ERRORS = (b"-CLUSTERDOWN", b"-TRYAGAIN", b"-UNKNOWN", b"-LOADING", b"-BUSY ")

_PAGE_KEYS = 500
_READ_SIZE = 256 * 1024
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


class _Connection(Connection):
    """Its timeout for connecting covers the lookup of the name too."""

    def _connect(self) -> socket.socket:
        seconds = self.socket_connect_timeout or _CONNECT_SECONDS
        opened = connect_within(self.host, self.port, seconds)
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, bool(self.socket_keepalive))
        for option, value in self.socket_keepalive_options.items():
            opened.setsockopt(socket.IPPROTO_TCP, option, value)
        opened.settimeout(self.socket_timeout)
        return opened


class _TlsConnection(SSLConnection, _Connection):
    pass


class Server:
    def __init__(
        self, place: Place, connection: AbstractConnection, password_variable: str
    ) -> None:
        self.name = f"{place[0]}:{place[1]}"
        self.place = place
        self._connection: Any = connection
        self._password_variable = password_variable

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

    def checked(self, reply: Any) -> Any:
        if isinstance(reply, ResponseError):
            raise TransferError(f"{self.name} answered: {reply}")
        return reply

    def ask(self, *args: bytes) -> Any:
        self.send(encode_request(list(args)))
        return self.reply()

    def logged_in_socket(self) -> socket.socket:
        """For reading past redis-py, while it has no reply left to read."""
        with self._explained():
            self._connection.connect()
        opened: socket.socket = self._connection._sock
        return opened

    def raw_replies(self, count: int) -> list[bytes]:
        """All that are outstanding, undecoded. For many, this is far faster than `reply`."""
        opened, splitter = self.logged_in_socket(), ResponseSplitter()
        replies: list[bytes] = []
        try:
            while len(replies) < count:
                if not (chunk := opened.recv(_READ_SIZE)):
                    raise ConnectionError("the connection was closed")
                splitter.feed(chunk)
                replies += iter(splitter.next, None)
        except OSError as error:
            self.close()
            raise Unavailable(f"{self.name}: {error}") from None
        return replies

    def pipeline(self, requests: list[list[bytes]]) -> list[bytes]:
        self.send(b"".join(map(encode_request, requests)))
        return self.raw_replies(len(requests))

    def info(self, section: bytes) -> dict[str, str]:
        lines = self.checked(self.ask(b"INFO", section)).decode(errors="replace").splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def is_in_cluster(self) -> bool:
        return isinstance(self.ask(b"CLUSTER", b"SLOTS"), list)

    def key_counts(self) -> dict[int, int]:
        """For each database that has keys."""
        return {
            int(name[2:]): int(line.split(",")[0].removeprefix("keys="))
            for name, line in self.info(b"keyspace").items()
            if name[:2] == "db" and name[2:].isdigit()
        }

    def scan(self, database: int) -> Iterator[list[bytes]]:
        """Pages of keys, which may repeat. The database stays selected."""
        self.select(database)
        cursor = b"0"
        while True:
            cursor, keys = self.checked(self.ask(b"SCAN", cursor, b"COUNT", b"%d" % _PAGE_KEYS))
            if keys:
                yield keys
            if cursor == b"0":
                return

    def select(self, database: int) -> None:
        # Servers with only one database may refuse SELECT altogether.
        reply = self.ask(b"SELECT", b"%d" % database)
        if database and isinstance(reply, ResponseError):
            raise TransferError(f"{self.name} refuses database {database}: {reply}")

    def close(self) -> None:
        self._connection.disconnect()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except AuthenticationError:
            raise TransferError(
                f"{self.name} wants a valid password; put it in {self._password_variable}"
            ) from None
        except RedisError as error:
            is_plain = not isinstance(self._connection, SSLConnection)
            hint = _TLS_HINT if is_plain and "closed by server" in str(error) else ""
            raise Unavailable(f"{self.name}: {error}{hint}") from None


class Primaries:
    """A standalone node, or the port on which a proxy poses as one, is one primary of all slots."""

    def __init__(
        self,
        address: str,
        timeout: float = _REPLY_SECONDS,
        *,
        is_source: bool = False,
        is_target: bool = False,
        moves_data: bool = True,
    ) -> None:
        """`timeout` is how many seconds a server may stay silent. The source of an import and the
        target of an export have variables of their own, so that neither side is sent the other's
        password."""
        prefix = "SLOTWISE_" + "SOURCE_" * is_source + "TARGET_" * is_target
        self._password_variable = f"{prefix}PASSWORD"
        files = _tls_files(prefix)
        files = files if any(files.values()) else _tls_files("SLOTWISE_")
        scheme = "rediss" if files["ssl_ca_certs"] else "redis"
        url = address if "://" in address else f"{scheme}://{address}"
        try:
            if urlsplit(url).scheme not in ("redis", "rediss"):
                raise ValueError
            pool = ConnectionPool.from_url(
                url,
                password=os.environ.get(self._password_variable),
                protocol=2,
                socket_connect_timeout=min(timeout, _CONNECT_SECONDS),
                socket_timeout=timeout,
                **(files | TLS_LIKE_SERVERS if urlsplit(url).scheme == "rediss" else {}),
            )
        except ValueError:
            raise TransferError(
                "the address must be host:port, or a redis:// or rediss:// URL"
            ) from None
        if moves_data and (database := pool.connection_kwargs.get("db")):
            raise TransferError(
                f"the URL names database {database}, but the command covers all; leave it out"
            )
        self._connect = _TlsConnection if pool.connection_class is SSLConnection else _Connection
        self._options = {"host": "127.0.0.1", "port": 6379, **pool.connection_kwargs, "db": 0}
        self._servers: dict[tuple[Place, Place | None], Server] = {}
        self.entry: Place = self._options["host"], self._options["port"]
        self.user: str = self._options.get("username") or "default"
        self.layout: Layout = {}

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()

    def server(self, place: Place, via: Place | None = None) -> Server:
        """With `via`, a connection to that proxy, which is kept for this primary's keys."""
        if (place, via) not in self._servers:
            self._servers[place, via] = self.separate_server(via or place)
        return self._servers[place, via]

    def separate_server(self, place: Place, timeout: float = 0) -> Server:
        """The caller closes it. Any thread may call this."""
        options = {**self._options, "host": place[0], "port": place[1]}
        if timeout:
            options |= {"socket_connect_timeout": timeout, "socket_timeout": timeout}
        return Server(place, self._connect(**options), self._password_variable)

    def owners(self) -> list[Server]:
        """By slot. Each shard behind a proxy gets a connection of its own to the proxy, which then
        needs no transactions to keep a pipeline in order."""
        layout, via = self.layout, None
        first = self.server(next(iter(layout)))
        if len(layout) == 1 and isinstance(hidden := first.ask(b"SNAPSHOT", b"SOURCES"), list):
            layout, via = layout_of(hidden, first.place[0]), first.place
        owners = [first] * SLOT_COUNT
        for place, ranges in layout.items():
            for low, high in ranges:
                owners[low : high + 1] = [self.server(place, via)] * (high - low + 1)
        return owners

    def discover(self, *questions: list[bytes]) -> None:
        """Set `layout` from the first of the questions that has an answer like CLUSTER SLOTS's."""
        failures = []
        for place in dict.fromkeys([self.entry, *self.layout]):
            try:
                self.layout = ask_for_layout(self.server(place), *questions)
                return
            except Unavailable as error:
                failures.append(error)
        raise failures[0]


def _tls_files(prefix: str) -> dict[str, str | None]:
    return {
        name: os.environ.get(variable.replace("SLOTWISE_", prefix))
        for name, variable in _TLS_VARIABLES.items()
    }


def ask_for_layout(server: Server, *questions: list[bytes]) -> Layout:
    for question in questions:
        reply = server.ask(*question)
        if not isinstance(reply, ResponseError):
            return layout_of(reply, server.place[0])
        # Any other refusal could pass one shard off as the whole cluster.
        if not (is_standalone_refusal(reply) or _says_standalone(server)):
            raise TransferError(f"{server.name} answered: {reply}")
    return {server.place: [(0, SLOT_COUNT - 1)]}


def _says_standalone(server: Server) -> bool:
    """Hosted services and narrow ACL rules refuse CLUSTER in words of their own."""
    info = server.ask(b"INFO", b"cluster")
    return isinstance(info, bytes) and b"cluster_enabled:0" in info


def is_standalone_refusal(error: ResponseError) -> bool:
    return any(sign in str(error) for sign in _STANDALONE_SIGNS)


def layout_of(cluster_slots: list[Any], default_host: str) -> Layout:
    layout: Layout = {}
    for first, last, (host, port, *_), *_ in sorted(cluster_slots, key=lambda entry: entry[0]):
        layout.setdefault((host.decode() if host else default_host, port), []).append((first, last))
    if sum(last - first + 1 for ranges in layout.values() for first, last in ranges) < SLOT_COUNT:
        raise Unavailable("the cluster does not serve every slot")
    return layout
