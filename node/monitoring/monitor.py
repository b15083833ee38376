"""Shows the node's commands to the clients that have sent MONITOR."""

from collections.abc import Callable

from slotwise.node.clients.limits import ClientLimits
from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import LAST, Guard, Observer, Service
from slotwise.node.monitoring.redaction import redacted
from slotwise.node.wire.errors import (
    CommandError,
    encoded,
)
from slotwise.node.wire.inline import quote

_DATA = table.READONLY | table.WRITE | table.MAY_REPLICATE


class _MonitorFeed(Guard):
    """Shows commands as they are admitted, so one that blocks is seen at once."""

    def __init__(self, monitors: set[Client]) -> None:
        self._monitors = monitors
        self.proxies: list[Callable[[bytes], None]] = []

    def check(self, client: Client, command: Command, args: list[bytes]) -> None:
        if client in self._monitors and command.flags & _DATA:
            raise CommandError("ERR Replica can't interact with the keyspace")
        is_queued = client.transaction is not None and not command.flags & table.UNQUEUED
        # A step of a transaction has no connection, and is shown by its coordinator.
        is_new = client.wait is None and client.id > 0
        # A proxy answers HELLO itself. It sends one to learn whether a new client must log in.
        is_probe = client.proxied and command.name == "hello"
        if not (is_queued or is_probe) and is_new and command.name != "exec":
            self.show(client, command, args)

    def check_nested(self, client: Client, command: Command, args: list[bytes]) -> None:
        # In a proxy's transaction, UNWATCH stands in for each command that the proxy runs itself.
        if not (client.proxied and command.name == "unwatch"):
            self.show(client, command, args)

    def show(self, client: Client, command: Command, args: list[bytes]) -> None:
        if not command.flags & (table.ADMIN | table.SKIP_MONITOR):
            self.send(client, redacted(command, args))

    def send(self, client: Client, args: list[bytes]) -> None:
        source = b"lua" if client.caller is not None else encoded(client.outlet.peer)
        words = b" ".join(map(quote, args))
        line = b"+%.6f [%d %b] %b\r\n" % (
            client.engine.clock.wall(),
            client.db.index,
            source,
            words,
        )
        for monitor in self._monitors:
            monitor.push(line)
        for forward in self.proxies:
            forward(line)


class _ExecFeed(Observer):
    """Shows EXEC after the commands that it runs, and a script before."""

    def __init__(self, feed: _MonitorFeed) -> None:
        self._feed = feed

    def ran(self, client: Client, command: Command, args: list[bytes], seconds: float) -> None:
        if command.name == "exec":
            self._feed.show(client, command, args)

    def script_starting(self, client: Client, args: list[bytes]) -> None:
        self._feed.send(client, args)


class Monitors(Service):
    def __init__(self, engine: Engine, limits: ClientLimits) -> None:
        super().__init__(engine)
        self._limits = limits
        self._clients = self._limits.monitors
        self._feed = _MonitorFeed(self._clients)
        self._exec_feed = _ExecFeed(self._feed)

    def add(self, client: Client) -> None:
        self._clients.add(client)
        self._limits.classify(client)
        self._install()

    def forward(self, send: Callable[[bytes], None], is_wanted: bool) -> None:
        """Start or stop giving the lines to a proxy."""
        if (send in self._feed.proxies) != is_wanted:
            others = [each for each in self._feed.proxies if each != send]
            self._feed.proxies = [*others, send] if is_wanted else others
            self._install()

    def show(self, client: Client, command: Command, args: list[bytes]) -> None:
        """A command that a proxy runs by itself."""
        if self._clients or self._feed.proxies:
            self._feed.show(client, command, args)

    def client_reset(self, client: Client) -> None:
        if client not in self._clients:
            return
        self._clients.remove(client)
        self._limits.classify(client)
        self._install()

    def describe_client(self, client: Client, fields: dict[str, object]) -> None:
        if client in self._clients:
            fields["flags"] = f"O{fields['flags']}"

    def _install(self) -> None:
        dispatcher = self.engine.dispatcher
        if self._clients or self._feed.proxies:
            dispatcher.add_guard(self._feed, LAST)
            dispatcher.add_observer(self._exec_feed)
        else:
            dispatcher.remove_guard(self._feed)
            dispatcher.remove_observer(self._exec_feed)
