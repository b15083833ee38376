"""A second engine for staging keys that are not yet part of the data set."""

from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Host


class StagingEngine(Engine):
    """It only replays effects. No client, listener, expiry or eviction reaches its keys."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine.config, engine.clock, Host(), 0)
        self.space.usage = engine.space.usage
        self.space.lazy_free = engine.space.lazy_free
        self.context = engine.context
