"""The engine's interfaces: what it needs from its process, and the hooks that features use."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from librt.time import time as wall_time
from mypy_extensions import i64, mypyc_attr

if TYPE_CHECKING:
    from slotwise.node.commands.table import Command
    from slotwise.node.engine.client import Client
    from slotwise.node.engine.engine import Engine
    from slotwise.node.store.effects import Effect

InfoSections = dict[str, dict[str, object]]

_clock_gettime: Final[Callable[[int], float]] = time.clock_gettime
_BOOTTIME: Final[int] = time.CLOCK_BOOTTIME
_THREAD_TIME: Final[int] = time.CLOCK_THREAD_CPUTIME_ID


@mypyc_attr(allow_interpreted_subclasses=True)
class Clock:
    """The machine's clocks, in seconds. Tests and the simulator subclass it."""

    def wall(self) -> float:
        return wall_time()

    def steady(self) -> float:
        """Never steps back, and keeps running while the machine is suspended."""
        return _clock_gettime(_BOOTTIME)

    def cpu(self) -> float:
        """Runs only while this thread does."""
        return _clock_gettime(_THREAD_TIME)


@mypyc_attr(allow_interpreted_subclasses=True)
class Host:
    """The process around the engine."""

    def wake(self) -> None:
        """Call `Engine.finish_turn` soon."""

    def poll(self) -> None:
        """Serve whatever sockets are ready, from inside a long command."""

    def shut_down(self) -> None:
        pass


@mypyc_attr(allow_interpreted_subclasses=True)
class CommitGate:
    """Decides when replies may leave. This base class keeps no log and holds nothing back."""

    def submit(self, effects: list[Effect]) -> i64:
        """Log a turn's effects as one atomic batch, and return the ticket that the turn's replies
        wait for. A turn that only read submits an empty list. Tickets never decrease. The gate
        calls `Outbox.release` once a ticket is committed."""
        return 0

    def has_batch_in_flight(self) -> bool:
        """Whether a batch that is submitted now would first wait for an earlier one."""
        return False


@mypyc_attr(allow_interpreted_subclasses=True)
class Carrier:
    """Carries the requests and replies of several clients over one connection."""

    def received(self, data: bytes) -> None:
        """The connection's input. `drained` and `closed` are the connection's events too."""

    def drained(self) -> None:
        pass

    def closed(self) -> None:
        pass

    def add(self, client: Client) -> None:
        """One of its clients has output, or is to be closed."""

    def pack(self) -> None:
        """Move its clients' output to the connection. It may add to the turn's effects."""

    def pack_dataless(self) -> None:
        """In the middle of a script, send only the replies that show no data."""


@mypyc_attr(native_class=False)
class Postpone(Exception):
    """Raised by a guard that has parked the client: the request is tried again on resuming."""


# The order of guards, which decides what error a request that fails several of them gets.
ACCESS: Final = 10
ROUTING: Final = 20
RESOURCES: Final = 30
STATE: Final = 40
PAUSE: Final = 50
# For those that only watch what the others admit.
LAST: Final = 1000


@mypyc_attr(allow_interpreted_subclasses=True)
class Guard:
    """Refuses requests by raising CommandError. Install one only while it may refuse."""

    def check(self, client: Client, command: Command, args: list[bytes]) -> None:
        """Before a request runs or is queued. EXEC has the flags of what is queued, and
        `client.requests_of` gives those commands."""

    def check_nested(self, client: Client, command: Command, args: list[bytes]) -> None:
        """Before a command runs inside EXEC, or a script (`client.caller` is then set)."""

    def permits(self, client: Client, command: Command, args: list[bytes]) -> bool:
        """Whether the client's user has the right to this request. Nothing is run or logged."""
        return True


@mypyc_attr(allow_interpreted_subclasses=True)
class Supervisor:
    """The hook by which transactions run commands that may hit a lock or span slots."""

    def run(self, client: Client, command: Command, args: list[bytes]) -> None:
        client.engine.dispatcher.call(client, command, args)

    def run_nested(self, client: Client, command: Command, args: list[bytes]) -> None:
        client.engine.dispatcher.call(client, command, args)


@mypyc_attr(allow_interpreted_subclasses=True)
class Observer:
    """Sees every command that has run, nested ones too. Install one only while it is needed."""

    def ran(self, client: Client, command: Command, args: list[bytes], seconds: float) -> None:
        pass

    def script_starting(self, client: Client, args: list[bytes]) -> None:
        """Before the script's commands. `ran` sees EVAL and FCALL only after them."""

    def crossed_shards(self, keys: list[bytes]) -> None:
        """A request that this node coordinates, or that this proxy has split."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Wait:
    """The reason that a client is parked. None of its requests runs until the wait ends."""

    def __init__(self, counts_as_blocked: bool) -> None:
        # True for blocking commands, which CLIENT UNBLOCK ends and INFO counts. A client that hangs
        # up is dropped at once during such a wait, and otherwise only if the wait is long.
        self.counts_as_blocked = counts_as_blocked
        # False if the wait only orders the client's own requests. The postponed request then runs
        # even if the client has hung up.
        self.drops_on_hangup = True

    def time_out(self, client: Client) -> None:
        """Write the reply for a wait that has timed out."""

    def release(self, client: Client) -> None:
        """The client is to be closed: end the wait, unless its request has begun to take effect."""
        if self.counts_as_blocked or (self.drops_on_hangup and client.postponed is not None):
            client.engine.unpark(client)

    def forget(self, client: Client) -> None:
        """Clean up. Called however the wait ended."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Service:
    """A feature's state in one engine. The engine calls these hooks after `Engine.attach`."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def tick(self) -> None:
        """Ten times a second."""

    def client_opened(self, client: Client) -> None:
        pass

    def client_reset(self, client: Client) -> None:
        """Drop what is kept for the client: it sent RESET, or has gone."""

    def report(self, sections: InfoSections) -> None:
        """Add fields to INFO, as `sections["stats"]["name"] = value`."""

    def describe_client(self, client: Client, fields: dict[str, object]) -> None:
        """Overwrite fields of the client's line in CLIENT LIST. Append letters to "flags"."""

    def reset_stats(self) -> None:
        pass

    def before_snapshot(self) -> None:
        """Remove from the keyspace any change that is not in the log."""

    def saved_state(self) -> list[list[bytes]]:
        """Commands that rebuild whatever a snapshot must carry besides keys."""
        return []

    def clear_state(self) -> None:
        """Forget what `saved_state` describes, before a snapshot is loaded."""
