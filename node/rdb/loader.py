"""Fills an engine from an RDB file."""

import logging
from typing import Final

from mypy_extensions import i64, mypyc_attr

from slotwise.node.commands import table
from slotwise.node.engine.engine import Engine
from slotwise.node.rdb.format import RdbError, quoted
from slotwise.node.rdb.parser import Parser, Sink
from slotwise.node.store.keyspace import Keyspace
from slotwise.node.store.value import Stored
from slotwise.node.wire.errors import CommandError

log: Final = logging.getLogger(__name__)


@mypyc_attr(allow_interpreted_subclasses=True)
class KeyspaceSink(Sink):
    def __init__(self, space: Keyspace) -> None:
        self._space = space

    def key(self, database: i64, key: bytes, value: Stored, deadline: i64) -> None:
        space = self._space
        if database >= len(space.databases):
            raise RdbError(f"database {database} needs a higher 'databases' setting")
        db = space.databases[database]
        for listener in space.listeners:
            listener.before_change(db, key)
        number = db.slot_number(key)
        slot = db.table.slots[number]
        if slot is not None and slot.find(key) >= 0:
            raise RdbError(f"key {quoted(key)} occurs twice")
        db.table.add(number, key, value, space.usage.first(space.now), deadline)
        if not isinstance(value, bytes):
            space.packer.note_new(database, key, space.now)


class Loader(Parser):
    """Adds to what the engine holds, and logs nothing. Expired keys are loaded too, as the log
    that follows a snapshot may still use them. After an RdbError, some keys have been added."""

    def __init__(self, engine: Engine, sink: KeyspaceSink | None = None) -> None:
        super().__init__(sink or KeyspaceSink(engine.space))
        self._engine = engine

    def complete(self) -> None:
        for omission in sorted(self.omissions):
            log.warning("Not loaded from the RDB file: %s", omission)
        try:
            for args in self.state:
                command = table.lookup(args)
                # The logged form of a command may be longer than clients' is.
                if len(args) < abs(command.arity):
                    raise table.wrong_arity(command.name)
                self._engine.apply([args])
        except CommandError as error:
            raise RdbError(f"saved state cannot be restored: {error.message!r}") from None
