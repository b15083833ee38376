"""Dials and accepts bus connections. Each carries one channel, so bulk never delays heartbeats."""

from collections.abc import Callable
from functools import partial
from typing import Final

import trio

from slotwise.cluster.map import Address
from slotwise.node.network.bus.companion import Companion
from slotwise.node.network.bus.connection import Connection
from slotwise.node.network.bus.handshake import Handshake
from slotwise.node.network.pending import PendingConnections
from slotwise.node.network.transport import Transport
from slotwise.node.system.log_throttle import ThrottledLog
from slotwise.node.system.outage_log import OutageLog
from slotwise.node.wire.interfaces import Duplex

Opened = Callable[[Connection], None]

_MOST_UNPROVED: Final = 1024
_PROOF_SECONDS: Final = 10.0


class Bus:
    def __init__(
        self,
        transport: Transport,
        tasks: trio.Nursery,
        node_id: str,
        keys: Callable[[bool], list[bytes]],
        dial_timeout: float,
    ) -> None:
        """`keys` returns the secrets that are valid now, for dialling (True) or for accepting."""
        self.cluster_id = ""
        self.companion = Companion(transport.reactor)
        self._transport = transport
        self._tasks = tasks
        self.node_id = node_id
        self._keys = keys
        self._dial_timeout = dial_timeout
        self._services: dict[str, Opened] = {}
        self._unproved = PendingConnections(
            _MOST_UNPROVED, _PROOF_SECONDS, transport.reactor.scheduler
        )
        self._log = ThrottledLog()
        self._outages = OutageLog(transport.reactor.scheduler.now, "greet the node at")

    def serve(self, channel: str, opened: Opened) -> None:
        self._services[channel] = opened

    def dial(
        self, address: Address, channel: str, opened: Opened, failed: Callable[[], None]
    ) -> None:
        """Later calls one of the two. Addresses get reused, so check `Connection.node`."""
        self._tasks.start_soon(self._dial, address, channel, opened, failed)

    def accept(self, link: Duplex) -> None:
        log_error = partial(self._log_error, f"from {link.peer.rpartition(':')[0]}")
        connection = link.receiver = Connection(link, self._handshake(), self._hand_over, log_error)
        connection.on_closed = partial(self._unproved.discard, link)
        self._unproved.add(link)

    def _handshake(self, channel: str = "") -> Handshake:
        return Handshake(self._keys(bool(channel)), self.node_id, self.cluster_id, channel)

    async def _dial(
        self, address: Address, channel: str, opened: Opened, failed: Callable[[], None]
    ) -> None:
        connection: Connection | None = None
        is_over = trio.Event()

        def succeed(proved: Connection) -> None:
            is_over.set()
            opened(proved)

        deadline = trio.current_time() + self._dial_timeout
        if link := await self._transport.dial(address.host, address.port, self._dial_timeout):
            log_error = partial(self._log_error, f"to {address}")
            connection = Connection(link, self._handshake(channel), succeed, log_error)
            connection.on_closed = is_over.set
            link.receiver = connection
            with trio.move_on_at(deadline):
                await is_over.wait()
            if connection.node:
                self._outages.succeeded(str(address))
            else:
                reason = "it closes the connection" if is_over.is_set() else "it does not answer"
                self._outages.failed(str(address), reason)
        if connection is None or not connection.node:
            if connection:
                connection.close()
            failed()
        self._transport.reactor.wake()

    def _hand_over(self, connection: Connection) -> None:
        self._unproved.discard(connection.outlet)
        if opened := self._services.get(connection.channel):
            opened(connection)
        else:
            connection.close()

    def _log_error(self, whom: str, reason: str) -> None:
        self._log.log(f"Closing a bus connection {whom}: {reason}")
