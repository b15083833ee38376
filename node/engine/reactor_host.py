"""The host of an engine that runs in a real process."""

from collections.abc import Callable

from slotwise.node.engine.interfaces import Host
from slotwise.node.wire.reactor import Reactor


class ReactorHost(Host):
    def __init__(self, reactor: Reactor, shut_down: Callable[[], None]) -> None:
        self._reactor = reactor
        self._shut_down = shut_down

    def wake(self) -> None:
        self._reactor.wake()

    def poll(self) -> None:
        self._reactor.turn(0.0)

    def shut_down(self) -> None:
        self._shut_down()
