"""Loads a snapshot and log in which some keys cannot be read, and keeps all the others.

A placeholder string stands in for each lost key while the log is replayed. It is renamed, moved,
overwritten and deleted as the key was. A command that needs its value is left out, and the keys
that the command would have written are lost too, since their right values are not known. The keys
that hold the placeholder in the end are the ones set aside."""

import secrets

from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.engine.engine import Engine
from slotwise.node.rdb import format
from slotwise.node.rdb.decode import read_value
from slotwise.node.rdb.format import RdbError
from slotwise.node.rdb.input import Input
from slotwise.node.rdb.loader import Loader
from slotwise.node.rdb.output import Output
from slotwise.node.rdb.payload import dump_value, with_footer
from slotwise.node.storage.extents import KeyExtent, Outline
from slotwise.node.storage.frames import BadFrame
from slotwise.node.storage.scan import LogScan
from slotwise.node.store.database import Database
from slotwise.node.store.effects import Effect
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.reply import encode_request

# In their logged forms, these do the same whatever value a key has.
_VALUE_INDEPENDENT = {
    "set",
    "del",
    "unlink",
    "rename",
    "renamenx",
    "move",
    "copy",
    "pexpireat",
    "persist",
}


class LostKeys:
    def __init__(self, engine: Engine) -> None:
        # Requests in RESP: a RESTORE for each value that was lost, and the writes to it since.
        self.saved = bytearray()
        self.has_wrong_checksum = False
        self._engine = engine
        self._placeholder = secrets.token_bytes(16)
        engine.space.replaying = True

    def load_snapshot(self, content: bytes) -> None:
        """Raises RdbError if the fault is not within the values of keys."""
        outline, loader, position = Outline(content), Loader(self._engine), 0
        lost = [
            each for each in outline.extents() if not _is_readable(content, each, outline.version)
        ]
        end = len(content) - outline.checksum_size
        actual = format.checksum(memoryview(content)[:end])
        self.has_wrong_checksum = int.from_bytes(content[end:], "little") not in (0, actual)
        if self.has_wrong_checksum and not lost:
            raise RdbError("any key may be wrong")
        for extent in lost:
            record = Output(False)
            record.byte(format.STRING)
            record.string(extent.key)
            record.string(self._placeholder)
            loader.feed(content[position : extent.start])
            loader.feed(record.take())
            position = extent.end
        loader.feed(content[position:end])
        loader.feed(bytes(outline.checksum_size))
        loader.finish()
        for extent in lost:
            value = Output(False)
            value.byte(extent.kind)
            value.raw(content[extent.value_start : extent.end])
            db = self._engine.space.databases[extent.database]
            self._save_value(db, extent.key, with_footer(value, outline.version))

    def replay(self, scan: LogScan) -> None:
        """Raises Damage."""
        for frame in scan.frames():
            try:
                self._replay_batch(frame.effects())
            except (BadFrame, CommandError, IndexError) as error:
                raise scan.unreplayable(error) from None
            self._engine.space.lazy_free.step()

    def remove_lost_keys(self) -> list[tuple[int, bytes]]:
        """Returns each with its database."""
        databases = self._engine.space.databases
        lost = [
            (db.index, key)
            for db in databases
            for slot in db.table.occupied
            for key in slot.all_keys()
            if self._is_lost(db, key)
        ]
        for index, key in lost:
            databases[index].take(key)
        return sorted(lost)

    def _replay_batch(self, effects: list[Effect]) -> None:
        databases = self._engine.space.databases
        db = databases[0]
        for effect in effects:
            if isinstance(effect, int):
                db = databases[effect]
            else:
                self._replay_command(db, table.lookup(effect), effect)

    def _replay_command(self, db: Database, command: Command, args: list[bytes]) -> None:
        uses = [
            (args[position], spec.flags)
            for spec in command.key_specs
            for position in spec.positions(args)
        ]
        on_lost = [flags for key, flags in uses if self._is_lost(db, key)]
        if command.name in _VALUE_INDEPENDENT or all("OW" in flags for flags in on_lost):
            try:
                self._engine.apply([db.index, args])
            except CommandError:
                if not uses:
                    raise
            else:
                if on_lost:
                    self._save(db, args)
                return
        for key, flags in uses:
            if "RO" not in flags:
                self._lose(db, key)
        self._save(db, args)

    def _lose(self, db: Database, key: bytes) -> None:
        value = db.table.peek(key)
        if value is not None and not self._is_lost(db, key):
            self._save_value(db, key, dump_value(value, False))
        db.put(key, self._placeholder)

    def _is_lost(self, db: Database, key: bytes) -> bool:
        return db.table.peek(key) == self._placeholder

    def _save_value(self, db: Database, key: bytes, payload: bytes) -> None:
        self._save(db, [b"RESTORE", key, b"%d" % db.deadline(key), payload, b"ABSTTL", b"REPLACE"])

    def _save(self, db: Database, args: list[bytes]) -> None:
        self.saved += encode_request([b"SELECT", b"%d" % db.index]) + encode_request(args)


def _is_readable(content: bytes, extent: KeyExtent, version: int) -> bool:
    source = Input(content[extent.value_start : extent.end] + bytes([format.END]), version)
    try:
        if extent.kind == format.STRING:
            source.string()
        else:
            source.run_to_end(read_value(source, extent.kind)[1])
    except RdbError:
        return False
    return True
