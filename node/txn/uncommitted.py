"""Changes that are applied to the keyspace, but are not logged yet and can be rolled back."""

from collections.abc import Callable
from typing import Final

from mypy_extensions import i64, mypyc_attr

from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.store.database import Database
from slotwise.node.store.effects import Effect
from slotwise.node.store.events import KeyListener
from slotwise.node.store.table import KeyTable

# The event class that records a `key_changed` call in `events`.
CHANGE: Final = 0


@mypyc_attr(allow_interpreted_subclasses=True)
class UncommittedChanges(KeyListener):
    """Between `open` and `close`, commands run as usual, but their effects and events are held back
    until `commit`. The owner must keep everyone else off the keys."""

    def __init__(self, engine: Engine, effects: list[Effect]) -> None:
        """`effects` is empty, or comes from a prepare record and is applied by `redo`."""
        self.effects = effects
        self.events: list[tuple[Database, bytes, int, bytes]] = []
        # By key, the client that changed it, unless several did. CLIENT TRACKING's NOLOOP asks.
        self._writers: dict[bytes, Client | None] = {}
        self._engine = engine
        self._space = engine.space
        self._is_in_place = len(effects) == 0
        self._database: i64 = 0
        self._outer: tuple[list[Effect], i64] = ([], 0)
        self._tables: list[tuple[Database, KeyTable]] = []
        self._undo: list[list[Callable[[], object]]] = []
        self._deferred: list[Callable[[], object]] = []

    def open(self, keeps_events: bool) -> None:
        space = self._space
        self._outer = space.effect_buffer.set_aside()
        space.effect_buffer.put_back((self.effects, self._database))
        space.undo.start()
        space.override_listeners([self] if keeps_events else [])

    def close(self) -> None:
        space = self._space
        space.override_listeners(None)
        self._undo.append(space.undo.stop())
        self._deferred += space.undo.commit_actions
        space.undo.commit_actions = []
        self.effects, self._database = space.effect_buffer.set_aside()
        space.effect_buffer.put_back(self._outer)
        self._outer = ([], 0)

    def undo(self) -> None:
        space = self._space
        space.override_listeners([])
        while len(self._undo) > 0:
            for step in self._undo.pop():
                step()
        space.override_listeners(None)
        self._deferred = []
        self._is_in_place = False

    def redo(self) -> None:
        """Put the changes back, if they were undone."""
        if self._is_in_place:
            return
        self._is_in_place = True
        # Keep the events of the original commands: replaying their effects gives other ones.
        known = len(self.events)
        self.open(True)
        try:
            self._engine.apply(self.effects)
        finally:
            self.close()
        if known > 0:
            del self.events[known:]

    def commit(self) -> None:
        self.redo()
        space = self._space
        database: i64 = 0
        for effect in self.effects:
            if isinstance(effect, int):
                database = effect
            else:
                space.effect_buffer.add(database, effect)
        for listener in space.listeners:
            self._tell(listener)
        for action in self._deferred:
            action()

    def roll_back(self) -> None:
        """Undo for good. The script cache has no undo, so its changes are still logged."""
        self.undo()
        for effect in self.effects:
            if not isinstance(effect, int) and effect[0] == b"SCRIPT":
                self._space.effect_buffer.add(0, effect)

    def before_change(self, db: Database, key: bytes) -> None:
        # This cannot wait: a snapshot must copy the key, and a proxy's read of it must fail.
        for listener in self._space.registered_listeners:
            listener.before_change(db, key)

    def key_changed(self, db: Database, key: bytes) -> None:
        self.events.append((db, key, CHANGE, b""))
        writer = self._engine.dispatcher.current
        if self._writers.setdefault(key, writer) is not writer:
            self._writers[key] = None

    def key_event(self, db: Database, key: bytes, event_class: i64, event: bytes) -> None:
        self.events.append((db, key, int(event_class), event))

    def table_replaced(self, db: Database, old: KeyTable) -> None:
        self._tables.append((db, old))

    def _tell(self, listener: KeyListener) -> None:
        for db, old in self._tables:
            listener.table_replaced(db, old)
        dispatcher = self._engine.dispatcher
        current = dispatcher.current
        for db, key, event_class, event in self.events:
            if event_class == CHANGE:
                dispatcher.current = self._writers.get(key)
                listener.key_changed(db, key)
                dispatcher.current = current
            else:
                listener.key_event(db, key, event_class, event)
