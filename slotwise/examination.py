"""Loads a stopped node's files as a start would, and says what could be done about damage."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

import slotwise.node.handlers.catalogue  # noqa: F401 (fills the tables of commands and settings)
from slotwise.node.clustering.settings import STATE_FILE
from slotwise.node.clustering.state_file import has_peer_in_sync
from slotwise.node.config.general import DATABASES
from slotwise.node.config.settings import Config
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Clock, Host
from slotwise.node.rdb.format import RdbError
from slotwise.node.server.build import build_node
from slotwise.node.storage import layout
from slotwise.node.storage.frames import HEADER_SIZE
from slotwise.node.storage.layout import Damage, Manifest, UnknownVersion, Unreplayable
from slotwise.node.storage.lost_keys import LostKeys
from slotwise.node.storage.recovery import Recovery
from slotwise.node.storage.saver import DBFILENAME
from slotwise.node.storage.scan import LogScan
from slotwise.node.storage.segments import (
    Sizes,
    create_segment,
    cut_log,
    new_marker,
    open_segment,
    rebuild_header,
)
from slotwise.node.storage.snapshot_file import write_at_once
from slotwise.node.system.disk import Disk, read_file, size_of
from slotwise.node.system.scheduler import Steps

_MOST_DATABASES = "1024"


@dataclass
class Repair:
    description: str
    # The files that it changes or removes.
    names: list[str]
    apply: Callable[[], object]
    # What it sets aside, as requests in RESP.
    saved: bytes = b""
    # It would make this copy differ from another that is in sync.
    needs_last_copy: bool = False


class Examination:
    """Changes nothing. Raises StartError for a directory that is not Slotwise's."""

    def __init__(self, disk: Disk, databases: str, is_last_copy: bool) -> None:
        self.damage: Damage | None = None
        self.remedy: Repair | None = None
        # Where an unfinished write begins. A node cuts that off by itself.
        self.tear: Damage | None = None
        # Where a log file ends that seems to have been longer.
        self.early_end: Damage | None = None
        # Whether the log lacks the seal that a node writes when it is idle or stops.
        self.is_open_ended = False
        self._disk = disk
        self._has_peer = not is_last_copy and has_peer_in_sync(disk)
        config = Config(
            databases=databases,
            # A logged slot move needs a cluster-mode keyspace, which keeps slots apart.
            cluster_enabled="yes" if STATE_FILE in disk.names() else "no",
            lua_memory_limit=2**50,
        )
        node = build_node(config, Clock(), Host())
        self._engine = engine = node.engine
        self._recovery = Recovery(engine, disk, node.saver)
        self._random = engine.space.random
        self._scan: LogScan | None = None
        try:
            self._run(self._load())
        except Damage as damage:
            self.damage = damage
            self.remedy = self._find_remedy(damage)
        finally:
            if self._scan is not None:
                self._scan.close()
        self.keys = sum(db.table.count for db in engine.space.databases)

    @property
    def lacks_databases(self) -> bool:
        return self.damage is not None and "'databases' setting" in self.damage.problem

    def _run(self, steps: Steps[None]) -> None:
        for _ in steps:
            self._engine.space.lazy_free.step()

    def _load(self) -> Steps[None]:
        disk, dump = self._disk, DBFILENAME.default
        manifest = layout.read_manifest(disk)
        if manifest.generation:
            self._scan = scan = LogScan(disk, manifest)
            yield from self._recovery.load(scan, None)
            self.is_open_ended = not scan.is_sealed
            if scan.is_cut_short:
                self.early_end = scan.damage("the file ends before the log does")
            elif scan.has_tail:
                self.tear = scan.damage("an unfinished write")
        elif dump in disk.names():
            yield from self._recovery.load_snapshot(dump, 0)

    def _find_remedy(self, damage: Damage) -> Repair | None:
        scan = self._scan
        if isinstance(damage, UnknownVersion) or self.lacks_databases:
            return None
        if damage.name == layout.MANIFEST:
            return self._rebuild_manifest()
        if (
            scan is None
            or damage.name == scan.manifest.snapshot
            or isinstance(damage, Unreplayable)
        ):
            try:
                return self._set_keys_aside()
            except Damage as further:
                # The log is repaired first, and the keys in the next round.
                self.damage = damage = further
        return None if scan is None else self._repair_log(scan, damage)

    def _set_keys_aside(self) -> Repair | None:
        """Raises Damage, if the log has some that no key explains."""
        disk, scan, engine = self._disk, self._scan, self._engine
        name = DBFILENAME.default if scan is None else scan.manifest.snapshot
        self._run(self._recovery.load_snapshot(None, 0))
        lost, names = LostKeys(engine), []
        if scan is None or scan.manifest.snapshot_size:
            names.append(name)
            try:
                lost.load_snapshot(read_file(disk, name))
            except (RdbError, FileNotFoundError):
                return None
        rewrite: Callable[[], object] = partial(write_at_once, engine, disk, name)
        if scan is not None:
            scan.rewind()
            lost.replay(scan)
            names += [layout.MANIFEST, *(each.name for each in scan.segments), *scan.later_names()]
            rewrite = partial(_replace_with_snapshot, engine, disk, scan)
        description = _describe_loss(lost.remove_lost_keys())
        if lost.has_wrong_checksum:
            description += "; as the snapshot's checksum is wrong, other keys may be altered too"
        return Repair(description, names, rewrite, bytes(lost.saved), self._has_peer)

    def _repair_log(self, scan: LogScan, damage: Damage) -> Repair | None:
        disk, marker = self._disk, new_marker(self._random)
        if isinstance(damage, UnknownVersion) or self.lacks_databases:
            return None
        if damage.position == 0 and size_of(disk, damage.name) > HEADER_SIZE:
            rebuild = partial(rebuild_header, disk, damage.name, marker)
            return Repair("write the header again, which loses nothing", [damage.name], rebuild)
        names = [segment.name for segment in scan.segments[-1:]] + scan.later_names()
        if not scan.segments or scan.segments[-1].limit < scan.end:
            restart = partial(_restart_log, disk, scan.manifest, names, marker)
            description = "drop the log, and lose every write since the snapshot"
            return Repair(description, names, restart)
        size = sum(size_of(disk, name) for name in names) - scan.segments[-1].position(scan.end)
        description = f"cut the log there, and lose every write after it (at most {size:,} bytes)"
        return Repair(description, names, partial(_cut, disk, scan))

    def _rebuild_manifest(self) -> Repair | None:
        disk = self._disk
        for manifest in reversed(layout.possible_manifests(disk)):
            starts = layout.segment_starts(disk, manifest)
            if starts and starts[0] <= manifest.offset:
                names = [name for name in disk.names() if name == layout.MANIFEST]
                write = partial(layout.write_manifest, disk, manifest)
                return Repair("write it again, for the newest snapshot and log", names, write)
        return None


def examine(disk: Disk, is_last_copy: bool = False) -> Examination:
    """The node's settings are not known, and each database costs memory."""
    found = Examination(disk, DATABASES.default, is_last_copy)
    return Examination(disk, _MOST_DATABASES, is_last_copy) if found.lacks_databases else found


def _describe_loss(keys: list[tuple[int, bytes]]) -> str:
    if not keys:
        return "drop an unreadable value that the log has since replaced, and keep every key"
    listed = ", ".join(f"key {repr(key)[1:]} of database {database}" for database, key in keys)
    return f"set aside {listed}, and keep the rest"


def _replace_with_snapshot(engine: Engine, disk: Disk, scan: LogScan) -> None:
    """Replace the snapshot and the log with a snapshot of `engine`."""
    layout.remove_leftovers(disk, scan.manifest)
    generation, term = scan.manifest.generation + 1, scan.history[-1][0]
    manifest = Manifest(generation=generation, offset=scan.end, term=term)
    manifest = replace(manifest, snapshot_size=write_at_once(engine, disk, manifest.snapshot))
    _restart_log(disk, manifest, [], new_marker(engine.space.random))
    layout.write_manifest(disk, manifest)
    layout.remove_leftovers(disk, manifest)


def _cut(disk: Disk, scan: LogScan) -> None:
    last = open_segment(disk, scan.manifest.generation, scan.segments[-1].start)
    with contextlib.closing(last.file):
        cut_log(disk, last, scan.end, scan.later_names())
        # Without room for a seal, the file would look shortened by accident.
        last.file.write(last.position(scan.end), bytes(HEADER_SIZE))
        last.file.sync()


def _restart_log(disk: Disk, manifest: Manifest, names: list[str], marker: int) -> None:
    for name in reversed(names):
        disk.remove(name)
    create_segment(disk, manifest.generation, manifest.offset, Sizes().first_segment, marker)
