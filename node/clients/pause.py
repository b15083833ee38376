"""Holds back every request, or every write, for CLIENT PAUSE."""

from collections.abc import Callable

from slotwise.node.commands.table import MAY_REPLICATE, WRITE, Command
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import PAUSE, Guard, InfoSections, Postpone, Service, Wait


class _Paused(Wait):
    """Its time-out writes no reply: the request is tried again."""


class _PauseGuard(Guard):
    def __init__(self, end_if_over: Callable[[], None]) -> None:
        self._end_if_over = end_if_over
        # Unix milliseconds. A pause of everything is also one of writes.
        self.writes_until = 0
        self.all_until = 0

    def check(self, client: Client, command: Command, args: list[bytes]) -> None:
        # A pause also suspends expiry, so it must end here, before any write, not at the next tick.
        self._end_if_over()
        until = self.writes_until if command.flags & (WRITE | MAY_REPLICATE) else self.all_until
        if until > client.engine.space.now:
            client.engine.park(client, _Paused(True), until)
            raise Postpone


class Pause(Service):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._guard = _PauseGuard(self.tick)

    def begin(self, until: int, everything: bool) -> None:
        """A pause is never shortened or eased by a later one."""
        guard = self._guard
        guard.writes_until = max(guard.writes_until, until)
        if everything:
            guard.all_until = max(guard.all_until, until)
        self.engine.dispatcher.add_guard(guard, PAUSE)
        self.engine.space.set_paused(True)

    def end(self) -> None:
        self._guard.writes_until = self._guard.all_until = 0
        self.engine.dispatcher.remove_guard(self._guard)
        self.engine.space.set_paused(False)
        for client in list(self.engine.clients.values()):
            if isinstance(client.wait, _Paused):
                self.engine.resume(client)

    def tick(self) -> None:
        if 0 < self._guard.writes_until <= self.engine.space.now:
            self.end()

    def report(self, sections: InfoSections) -> None:
        now, guard = self.engine.space.now, self._guard
        actions = "all" if guard.all_until > now else "write" if guard.writes_until else "none"
        sections["clients"]["paused_actions"] = actions
        sections["clients"]["paused_timeout_milliseconds"] = max(0, guard.writes_until - now)
