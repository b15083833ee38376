"""Starts tunnels, and bounds their handshakes: how many, how long, and how much of a turn."""

from collections.abc import Callable

from slotwise.node.network.pending import PendingConnections
from slotwise.node.network.tls.contexts import TlsContext, explain
from slotwise.node.network.tls.tunnel import Tunnel
from slotwise.node.system.log_throttle import ThrottledLog
from slotwise.node.system.scheduler import Scheduler
from slotwise.node.wire.interfaces import Duplex

MOST_HANDSHAKES = 4096
HANDSHAKE_SECONDS = 10.0
# A burst of new clients must not delay commands, or heartbeats and so cause a failover.
_SIGNING_SECONDS_PER_TURN = 0.002


class Handshakes:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._pending = PendingConnections(MOST_HANDSHAKES, HANDSHAKE_SECONDS, scheduler)
        self._welcomes: dict[Tunnel, Callable[[Duplex], None]] = {}
        self._due: dict[Tunnel, None] = {}
        self._log = ThrottledLog()

    def accept(self, context: TlsContext, welcome: Callable[[Duplex], None], wire: Duplex) -> None:
        self._welcomes[self._start(context, wire)] = welcome

    def connect(self, context: TlsContext, wire: Duplex) -> Duplex:
        """The result can be used at once. The handshake begins at the end of the next turn."""
        tunnel = self._start(context, wire)
        self.schedule(tunnel)
        return tunnel

    def _advance(self) -> None:
        end = self._scheduler.now() + _SIGNING_SECONDS_PER_TURN
        while self._due and self._scheduler.now() < end:
            tunnel = next(iter(self._due))
            del self._due[tunnel]
            tunnel.advance()
        if self._due:
            self._scheduler.after(0.0, self._advance)

    def schedule(self, tunnel: Tunnel) -> None:
        if not self._due:
            self._scheduler.after(0.0, self._advance)
        self._due[tunnel] = None

    def established(self, tunnel: Tunnel) -> None:
        self._pending.discard(tunnel)
        if welcome := self._welcomes.pop(tunnel, None):
            welcome(tunnel)

    def failed(self, tunnel: Tunnel, error: Exception) -> None:
        whom = f"from {tunnel.peer.rpartition(':')[0]}" if tunnel.is_server else f"to {tunnel.peer}"
        self._log.log(f"Closing a TLS connection {whom}: {explain(error)}")

    def ended(self, tunnel: Tunnel) -> None:
        self._pending.discard(tunnel)
        self._welcomes.pop(tunnel, None)
        self._due.pop(tunnel, None)

    def _start(self, context: TlsContext, wire: Duplex) -> Tunnel:
        tunnel = Tunnel(wire, context.current(), self)
        self._pending.add(tunnel)
        return tunnel
