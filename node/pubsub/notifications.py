"""Keyspace events, published on the channels that notify-keyspace-events asks for."""

from collections.abc import Iterator
from typing import Final

from mypy_extensions import i64

from slotwise.node.config.kinds import Kind
from slotwise.node.config.settings import Setting
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Service
from slotwise.node.pubsub.broker import EVENT_CHANNEL, Broker
from slotwise.node.store import events
from slotwise.node.store.database import Database
from slotwise.node.store.events import KeyListener

_CLASSES: Final = {
    "g": events.GENERIC,
    "$": events.STRING,
    "l": events.LIST,
    "s": events.SET,
    "h": events.HASH,
    "z": events.ZSET,
    "x": events.EXPIRED,
    "e": events.EVICTED,
    "t": events.STREAM,
    "a": events.ARRAY,
    "n": events.NEW,
    "m": events.MISS,
    "o": events.OVERWRITTEN,
    "c": events.TYPE_CHANGED,
}

# "A" stands for these. "d", for modules' events, is accepted and has nothing to report.
_USUAL: Final = "g$lshzxetda"
_OTHERS: Final = "nocKEmSTIV"
# The letters that choose channels: for keys, and for the fields of hashes.
_KEY_CHANNELS: Final = frozenset("KE")
_FIELD_CHANNELS: Final = frozenset("STIV")


class _Letters(Kind[str]):
    def parse(self, text: str) -> str:
        letters = text.replace("A", _USUAL)
        if not set(letters) <= set(_USUAL + _OTHERS):
            raise ValueError("Invalid event class character. Use 'Ag$lshzxeKEtmdnocaSTIV'.")
        return "".join(letter for letter in _USUAL + _OTHERS if letter in letters)

    def show(self, value: str) -> str:
        return value.replace(_USUAL, "A")


NOTIFY: Final = Setting(
    "notify-keyspace-events",
    _Letters(),
    "",
    "Which keyspace events are published, in Redis's letters.",
)


class _Publisher(KeyListener):
    def __init__(self, broker: Broker, letters: str) -> None:
        self._broker = broker
        self._letters = letters
        self._classes: i64 = sum(_CLASSES.get(letter, 0) for letter in letters)

    def key_event(self, db: Database, key: bytes, event_class: i64, event: bytes) -> None:
        if event_class == events.FIELDS:
            self._fields_event(db, key, event)
        elif event_class & self._classes:
            if "K" in self._letters:
                self._publish(b"keyspace", db, key, event)
            if "E" in self._letters:
                self._publish(b"keyevent", db, event, key)

    def _fields_event(self, db: Database, key: bytes, text: bytes) -> None:
        event, _, fields = text.partition(b"|")
        if "S" in self._letters:
            self._publish(b"subkeyspace", db, key, text)
        if "T" in self._letters:
            self._publish(b"subkeyevent", db, event, b"%d:%b|%b" % (len(key), key, fields))
        # The channel's first newline ends the key.
        if "I" in self._letters and b"\n" not in key:
            for field in _each_field(fields):
                self._publish(b"subkeyspaceitem", db, key + b"\n" + field, event)
        if "V" in self._letters:
            self._publish(b"subkeyspaceevent", db, event + b"|" + key, fields)

    def _publish(self, kind: bytes, db: Database, subject: bytes, message: bytes) -> None:
        self._broker.deliver(EVENT_CHANNEL, b"__%b@%d__:%b" % (kind, db.index, subject), message)


def _each_field(fields: bytes) -> Iterator[bytes]:
    """Of a list such as `1:a,2:bc`."""
    start = 0
    while start < len(fields):
        colon = fields.index(b":", start)
        end = colon + 1 + int(fields[start:colon])
        yield fields[colon + 1 : end]
        start = end + 1


class Notifications(Service):
    def __init__(self, engine: Engine, broker: Broker) -> None:
        super().__init__(engine)
        self._broker = broker
        self._publisher = KeyListener()
        engine.config.watch(NOTIFY, self._configure)

    def _configure(self, letters: str) -> None:
        space = self.engine.space
        space.stop_listening(self._publisher)
        space.names_fields = "h" in letters and not _FIELD_CHANNELS.isdisjoint(letters)
        if space.names_fields or not _KEY_CHANNELS.isdisjoint(letters):
            self._publisher = _Publisher(self._broker, letters)
            space.listen(self._publisher)
