"""CLIENT PAUSE and UNPAUSE."""

from slotwise.node.commands.arguments import as_int
from slotwise.node.commands.server.client import OTHERS, family
from slotwise.node.commands.server.help import subcommand_error
from slotwise.node.commands.table import MAY_REPLICATE, WRITE, Command
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.seams import PAUSE, Guard, InfoSections, Part, Postpone, Wait
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import INT64_MAX


class _Paused(Wait):
    """Its time-out writes no reply: the request is tried again."""


class _PauseGuard(Guard):
    def __init__(self) -> None:
        # Unix milliseconds. A pause of everything is also one of writes.
        self.writes_until = 0
        self.all_until = 0

    def check(self, client: Client, command: Command, args: list[bytes]) -> None:
        # Not left to the next tick, since no write may run while expiry is still held.
        client.engine.part(Pause).lift_if_over()
        flags = command.flags
        if command.name == "exec" and client.transaction is not None:
            flags |= client.transaction.flags
        until = self.writes_until if flags & (WRITE | MAY_REPLICATE) else self.all_until
        if until > client.engine.space.now:
            client.engine.park(client, _Paused(True), until)
            raise Postpone


class Pause(Part):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._guard = _PauseGuard()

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
        self.lift_if_over()

    def lift_if_over(self) -> None:
        if 0 < self._guard.writes_until <= self.engine.space.now:
            self.end()

    def report(self, sections: InfoSections) -> None:
        now, guard = self.engine.space.now, self._guard
        actions = "all" if guard.all_until > now else "write" if guard.writes_until else "none"
        sections["clients"]["paused_actions"] = actions
        sections["clients"]["paused_timeout_milliseconds"] = max(0, guard.writes_until - now)


@family.command(
    "client|pause milliseconds [<WRITE | ALL>]",
    -3,
    OTHERS,
    summary="Hold back every request, or every write, for a while.",
)
def pause(client: Client, args: list[bytes]) -> None:
    if len(args) > 4:
        raise subcommand_error(args)
    mode = args[3].lower() if len(args) == 4 else b"all"
    if mode not in (b"write", b"all"):
        raise CommandError("ERR CLIENT PAUSE mode must be WRITE or ALL")
    duration = as_int(args[2], "ERR timeout is not an integer or out of range")
    until = client.engine.space.now + duration
    if duration < 0 or until >= INT64_MAX:
        raise CommandError(f"ERR timeout is {'negative' if duration < 0 else 'out of range'}")
    client.engine.part(Pause).begin(until, mode == b"all")
    client.reply.ok()


@family.command("client|unpause", 2, OTHERS, summary="End a pause.")
def unpause(client: Client, args: list[bytes]) -> None:
    client.engine.part(Pause).end()
    client.reply.ok()
