"""Client-side caching: tells clients when keys that they may have cached change."""

from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import islice

from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.config.kinds import Integer
from slotwise.node.config.settings import Setting
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import InfoSections, Observer, Service
from slotwise.node.store.database import Database
from slotwise.node.store.events import EVICTED, KeyListener
from slotwise.node.store.table import KeyTable
from slotwise.node.system.scheduler import Steps, Until

MAX_KEYS = Setting(
    "tracking-table-max-keys",
    Integer(),
    "1000000",
    "How many keys CLIENT TRACKING remembers before it invalidates the oldest; 0 for no limit.",
)

_CHANNEL = b"__redis__:invalidate"


@dataclass
class Tracker:
    """One client's CLIENT TRACKING options."""

    redirect: int = 0
    broadcast: bool = False
    opt_in: bool = False
    opt_out: bool = False
    no_loop: bool = False
    # Sorted. None begins with another.
    prefixes: list[bytes] = field(default_factory=list)
    # CLIENT CACHING has reversed the default for the next command or transaction.
    reversed_once: bool = False
    redirect_broken: bool = False


class Tracking(Service):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.trackers: dict[int, Tracker] = {}
        # The ids of the clients that read each key, in any database, oldest key first.
        self._readers: dict[bytes, set[int]] = {}
        # To send at the end of the turn: the keys by client id and prefix, and who must drop all.
        self._due: dict[tuple[int, bytes], dict[bytes, None]] = {}
        self._flushed: list[int] = []
        self._broadcasts: dict[int, tuple[bytes, ...]] = {}
        self._reads, self._changes = _Reads(self), _Changes(self)
        self._delivery = engine.scheduler.spawn(self._deliver())

    def enable(self, client: Client, tracker: Tracker) -> None:
        self.trackers[client.id] = tracker
        if tracker.broadcast:
            self._broadcasts[client.id] = tuple(tracker.prefixes)
        self._listen()

    def _listen(self) -> None:
        self.engine.dispatcher.add_observer(self._reads)
        self.engine.space.listen(self._changes)

    def client_reset(self, client: Client) -> None:
        self._broadcasts.pop(client.id, None)
        if self.trackers.pop(client.id, None) and not self.trackers:
            self.engine.dispatcher.remove_observer(self._reads)
            self.engine.space.stop_listening(self._changes)
            self._readers.clear()

    def note_command(self, client: Client, command: Command, args: list[bytes]) -> None:
        reader = client.caller or client
        tracker = self.trackers.get(reader.id)
        if tracker is None or tracker.broadcast:
            return
        wanted = tracker.reversed_once if tracker.opt_in else not tracker.reversed_once
        if wanted and command.flags & table.READONLY and command.group != "scripting":
            self.note_read(reader.id, command.keys(args))
        is_nested = client.transaction is not None or not client.may_block
        if command.name != "client|caching" and not is_nested:
            tracker.reversed_once = False

    def note_read(self, number: int, keys: list[bytes]) -> None:
        for key in keys:
            self._readers.setdefault(key, set()).add(number)

    def invalidate(self, key: bytes, writer: int) -> None:
        """`writer` is the id of the client that changed it, or 0."""
        for number in self._readers.pop(key, ()):
            tracker = self.trackers.get(number)
            if tracker is None or tracker.broadcast:
                continue
            if tracker.no_loop and number == writer:
                # It stays a reader, as a later read of its pipeline may have been noted already.
                self.note_read(number, [key])
            else:
                self.send(number, [key])
        for number, prefixes in self._broadcasts.items():
            if key.startswith(prefixes) and not (
                number == writer and self.trackers[number].no_loop
            ):
                prefix = prefixes[bisect_right(prefixes, key) - 1]
                self._due.setdefault((number, prefix), {})[key] = None
                self._delivery.wake()

    def invalidate_everything(self) -> None:
        self._readers.clear()
        self._due, self._flushed = {}, list(self.trackers)
        self._delivery.wake()

    def _deliver(self) -> Steps[None]:
        while True:
            due: list[tuple[int, list[bytes] | None]] = [(n, None) for n in self._flushed]
            due += [(number, list(keys)) for (number, _), keys in self._due.items()]
            self._due, self._flushed = {}, []
            for number, keys in due:
                if number in self.trackers:
                    self.send(number, keys)
            yield Until.WOKEN

    def tick(self) -> None:
        limit = self.engine.config[MAX_KEYS]
        if 0 < limit < len(self._readers):
            for key in list(islice(self._readers, len(self._readers) - limit)):
                for number in self._readers.pop(key) & self.trackers.keys():
                    self.send(number, [key])

    def describe_client(self, client: Client, fields: dict[str, object]) -> None:
        if tracker := self.trackers.get(client.id):
            fields["redir"] = tracker.redirect
            letters = "t" + "R" * tracker.redirect_broken + "B" * tracker.broadcast
            fields["flags"] = f"{fields['flags']}{letters}"

    def report(self, sections: InfoSections) -> None:
        sections["clients"]["tracking_clients"] = len(self.trackers)
        prefixes = {prefix for tracker in self.trackers.values() for prefix in tracker.prefixes}
        sections["stats"] |= {
            "tracking_total_keys": len(self._readers),
            "tracking_total_items": sum(map(len, self._readers.values())),
            "tracking_total_prefixes": len(prefixes),
        }

    def send(self, number: int, keys: list[bytes] | None) -> None:
        tracker, clients = self.trackers[number], self.engine.clients
        target = clients.get(tracker.redirect or number)
        if target is None:
            tracker.redirect_broken = True
            if clients[number].reply.resp3:
                _push(clients[number], [b"tracking-redir-broken", tracker.redirect])
        elif target.reply.resp3:
            _push(target, [b"invalidate", keys])
        elif tracker.redirect and target.subscriptions:
            _push(target, [b"message", _CHANNEL, keys])


def is_removal_by_node(event_class: int, event: bytes) -> bool:
    """Even a NOLOOP client whose command set it off must hear of such a change."""
    return event_class == EVICTED or event.endswith(b"expired")


def _push(client: Client, items: list[object]) -> None:
    message = client.new_message()
    message.push(len(items))
    for item in items:
        message.value(item)
    client.push(message.take())


class _Reads(Observer):
    def __init__(self, tracking: Tracking) -> None:
        self._tracking = tracking

    def ran(self, client: Client, command: Command, args: list[bytes], seconds: float) -> None:
        self._tracking.note_command(client, command, args)


class _Changes(KeyListener):
    def __init__(self, tracking: Tracking) -> None:
        self._tracking = tracking

    def key_changed(self, db: Database, key: bytes) -> None:
        current = self._tracking.engine.dispatcher.current
        self._tracking.invalidate(key, current.id if current else 0)

    def key_event(self, db: Database, key: bytes, event_class: int, event: bytes) -> None:
        if is_removal_by_node(event_class, event):
            self._tracking.invalidate(key, 0)

    def table_replaced(self, db: Database, old: KeyTable) -> None:
        self._tracking.invalidate_everything()
