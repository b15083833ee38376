"""Keyspace events, published on the channels that notify-keyspace-events asks for."""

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
}

# "A" stands for these. "d", for modules' events, is accepted and has nothing to report.
_USUAL: Final = "g$lshzxetda"
_OTHERS: Final = "nKEm"


class _Letters(Kind[str]):
    def parse(self, text: str) -> str:
        letters = text.replace("A", _USUAL)
        if not set(letters) <= set(_USUAL + _OTHERS):
            raise ValueError("Invalid event class character. Use 'Ag$lshzxeKEtmdna'.")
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
        self._by_key = "K" in letters
        self._by_event = "E" in letters
        self._classes: i64 = sum(_CLASSES.get(letter, 0) for letter in letters)

    def key_event(self, db: Database, key: bytes, event_class: i64, event: bytes) -> None:
        if event_class & self._classes:
            if self._by_key:
                channel = b"__keyspace@%d__:%b" % (db.index, key)
                self._broker.deliver(EVENT_CHANNEL, channel, event)
            if self._by_event:
                channel = b"__keyevent@%d__:%b" % (db.index, event)
                self._broker.deliver(EVENT_CHANNEL, channel, key)


class Notifications(Service):
    def __init__(self, engine: Engine, broker: Broker) -> None:
        super().__init__(engine)
        self._broker = broker
        self._publisher = KeyListener()
        engine.config.watch(NOTIFY, self._configure)

    def _configure(self, letters: str) -> None:
        self.engine.space.stop_listening(self._publisher)
        if "K" in letters or "E" in letters:
            self._publisher = _Publisher(self._broker, letters)
            self.engine.space.listen(self._publisher)
