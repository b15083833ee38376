"""Ways to see what an engine logs and announces."""

from slotwise.node.engine.interfaces import CommitGate
from slotwise.node.store.events import KeyListener


class Log(CommitGate):
    def __init__(self, node):
        self.effects = []
        node.engine.outbox.gate = self

    def submit(self, effects):
        self.effects += effects
        return 0

    def take(self):
        effects, self.effects = self.effects, []
        return [b" ".join(effect).decode() for effect in effects]


class Events(KeyListener):
    def __init__(self, node):
        self.seen = []
        node.engine.space.listen(self)

    def key_event(self, db, key, event_class, event):
        if event not in (b"new", b"keymiss", b"overwritten", b"type_changed"):
            self.seen.append(f"{event.decode()}:{key.decode()}")

    def take(self):
        seen, self.seen = self.seen, []
        return " ".join(seen)
