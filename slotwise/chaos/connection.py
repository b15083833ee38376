"""A client's connection to one process. It never sends a request twice."""

import ssl
from functools import cache
from typing import Any

import trio

from slotwise.local.process import Process
from slotwise.local.relay_config import OUTSIDE
from slotwise.local.testbed import Testbed
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.reply import encode_request
from slotwise.node.wire.responses import ResponseSplitter, decode

Request = list[bytes]

_HEAL_POLL_SECONDS = 0.01


class NotSent(Exception):
    pass


class NoAnswer(Exception):
    pass


class ClientConnection:
    """Clients bypass the relay, so they simulate partitions themselves. They are outside every
    partition, unless `is_local` puts them on the side of the process."""

    def __init__(self, cluster: Testbed, process: Process, is_local: bool = False) -> None:
        self.process = process
        self.is_local = is_local
        self._cluster = cluster
        self._socket: trio.socket.SocketType | None = None
        self._stream: trio.abc.Stream | None = None
        self._replies = ResponseSplitter()

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
        self._socket = self._stream = None

    async def ask(self, *requests: Request) -> list[object]:
        """Dials if need be. Raises NotSent or NoAnswer."""
        await self._wait_for_link(OUTSIDE, self.process.port)
        stream = self._stream or await self._dial()
        replies = await self._exchange(stream, *requests)
        if any(isinstance(each, CommandError) and _is_last(each) for each in replies):
            self.close()
        await self._wait_for_link(self.process.port, OUTSIDE)
        return replies

    async def _dial(self) -> trio.abc.Stream:
        try:
            plain = await trio.open_tcp_stream(self.process.host, self.process.port)
            tls = _tls_context(self._cluster)
            stream = trio.SSLStream(plain, tls) if tls else plain
            self._socket, self._stream = plain.socket, stream
            self._replies = ResponseSplitter()
            if password := self._cluster.password:
                [reply] = await self._exchange(stream, [b"AUTH", password.encode()])
                if isinstance(reply, CommandError):
                    raise NoAnswer
        except (OSError, NoAnswer):
            self.close()
            raise NotSent from None
        return stream

    async def _exchange(self, stream: trio.abc.Stream, *requests: Request) -> list[object]:
        replies: list[object] = []
        try:
            await stream.send_all(b"".join(map(encode_request, requests)))
            while len(replies) < len(requests):
                if (reply := self._replies.next()) is not None:
                    replies.append(decode(reply))
                elif data := await stream.receive_some():
                    self._replies.feed(bytes(data))
                else:
                    raise trio.BrokenResourceError
        except trio.BrokenResourceError:
            self.close()
            raise NoAnswer from None
        return replies

    async def _wait_for_link(self, sender: int, receiver: int) -> None:
        network = self._cluster.network
        while network and not self.is_local and network.is_cut(sender, receiver):
            await trio.sleep(_HEAL_POLL_SECONDS)


def _is_last(error: CommandError) -> bool:
    """The proxy closes the connection after this one."""
    return error.message.startswith("UNKNOWN")


@cache
def _tls_context(cluster: Testbed) -> ssl.SSLContext | None:
    """Uses the same CA and certificate as the launcher's own clients."""
    given: dict[str, Any] = cluster.connect(cluster.nodes[0]).get_connection_kwargs()
    if not given.get("ssl_certfile"):
        return None
    context = ssl.create_default_context(cafile=given["ssl_ca_certs"], capath=given["ssl_ca_path"])
    context.check_hostname = False
    for flag in given["ssl_exclude_verify_flags"]:
        context.verify_flags &= ~flag
    context.load_cert_chain(given["ssl_certfile"], given["ssl_keyfile"], given["ssl_password"])
    return context
