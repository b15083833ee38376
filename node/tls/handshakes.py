"""Starts tunnels, and bounds their handshakes: how many, how long, and how much of a turn."""

from collections.abc import Callable

from slotwise.node.complaints import Complaints
from slotwise.node.lobby import Lobby
from slotwise.node.tls.contexts import Context, explain
from slotwise.node.tls.tunnel import Tunnel
from slotwise.node.wire.ends import Duplex

MOST_HANDSHAKES = 4096
HANDSHAKE_SECONDS = 10.0
# A crowd of new clients must not delay commands, or the heartbeats that keep a node its shard.
_SIGNING_SECONDS_PER_TURN = 0.002


class Handshakes:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._lobby = Lobby(MOST_HANDSHAKES, HANDSHAKE_SECONDS, now)
        self._welcomes: dict[Tunnel, Callable[[Duplex], None]] = {}
        self._due: dict[Tunnel, None] = {}
        self._complaints = Complaints()

    def accept(self, context: Context, welcome: Callable[[Duplex], None], wire: Duplex) -> None:
        self._welcomes[self._start(context, wire)] = welcome

    def connect(self, context: Context, wire: Duplex) -> Duplex:
        """The result can be used at once. The handshake begins at the end of the next turn."""
        tunnel = self._start(context, wire)
        self.schedule(tunnel)
        return tunnel

    def finish_turn(self) -> float:
        if self._due:
            end = self._now() + _SIGNING_SECONDS_PER_TURN
            while self._due and self._now() < end:
                tunnel = next(iter(self._due))
                del self._due[tunnel]
                tunnel.advance()
        delay = self._lobby.expire()
        return 0.0 if self._due else delay

    def schedule(self, tunnel: Tunnel) -> None:
        self._due[tunnel] = None

    def established(self, tunnel: Tunnel) -> None:
        self._lobby.leave(tunnel)
        if welcome := self._welcomes.pop(tunnel, None):
            welcome(tunnel)

    def failed(self, tunnel: Tunnel, error: Exception) -> None:
        whom = f"from {tunnel.peer.rpartition(':')[0]}" if tunnel.is_server else f"to {tunnel.peer}"
        self._complaints.log(f"Closing a TLS connection {whom}: {explain(error)}")

    def ended(self, tunnel: Tunnel) -> None:
        self._lobby.leave(tunnel)
        self._welcomes.pop(tunnel, None)
        self._due.pop(tunnel, None)

    def _start(self, context: Context, wire: Duplex) -> Tunnel:
        tunnel = Tunnel(wire, context.current(), self)
        self._lobby.enter(tunnel)
        return tunnel
