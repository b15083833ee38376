"""Loads a stopped node's files as a start would, and says what could be done about damage."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import node.features  # noqa: F401 (fills the tables of commands and settings)
from node.clustering.settings import STATE_FILE
from node.clustering.state_file import has_peer_in_sync
from node.commands.server.saving import DBFILENAME
from node.config.general import DATABASES
from node.config.settings import Config
from node.engine.engine import Engine
from node.engine.seams import Clock, Host
from node.storage import layout
from node.storage.disk import Disk, size_of
from node.storage.layout import Damage, Manifest, UnknownVersion
from node.storage.recovery import Recovery
from node.storage.scan import LogScan
from node.storage.segments import (
    Sizes,
    create_segment,
    cut_log,
    new_marker,
    open_segment,
    rebuild_header,
)
from node.storage.tasks import Steps


@dataclass
class Remedy:
    description: str
    # The files that it changes or removes.
    names: list[str]
    apply: Callable[[], None]


class Examination:
    """Changes nothing."""

    def __init__(self, disk: Disk, databases: str) -> None:
        self.damage: Damage | None = None
        self.remedy: Remedy | None = None
        # Where an unfinished write begins. A node cuts that off by itself.
        self.tear: Damage | None = None
        self._disk = disk
        engine = Engine(Config(databases=databases), Clock(), Host())
        self._random = engine.space.random
        self._scan: LogScan | None = None
        try:
            for _ in self._load(Recovery(engine, disk)):
                engine.space.reaper.step()
        except Damage as damage:
            self.damage = damage
            self.remedy = self._find_remedy(damage)
        finally:
            if self._scan is not None:
                self._scan.close()
        self.keys = sum(db.table.count for db in engine.space.databases)

    def _load(self, recovery: Recovery) -> Steps[None]:
        disk, dump = self._disk, DBFILENAME.default
        manifest = layout.read_manifest(disk)
        if manifest.generation:
            self._scan = scan = LogScan(disk, manifest)
            yield from recovery.load(scan, None)
            if scan.has_tail:
                self.tear = scan.damage("an unfinished write")
        elif dump in disk.names():
            yield from recovery.load_snapshot(dump, 0)

    def _find_remedy(self, damage: Damage) -> Remedy | None:
        disk, scan = self._disk, self._scan
        if isinstance(damage, UnknownVersion):
            return None
        if damage.name == layout.MANIFEST:
            return self._rebuild_manifest()
        if scan is None or damage.name == scan.manifest.snapshot:
            return None
        marker = new_marker(self._random)
        if damage.position == 0:
            rebuild = partial(rebuild_header, disk, damage.name, marker)
            return Remedy("write the header again, which loses nothing", [damage.name], rebuild)
        names = [segment.name for segment in scan.segments[-1:]] + scan.later_names()
        if damage.position is None or scan.segments[-1].limit < scan.end:
            restart = partial(_restart_log, disk, scan.manifest, names, marker)
            description = "drop the log, and lose every write since the snapshot"
            return self._as_new_node(Remedy(description, names, restart))
        size = sum(size_of(disk, name) for name in names) - damage.position
        description = f"cut the log there, and lose every write after it (at most {size:,} bytes)"
        return self._as_new_node(Remedy(description, names, partial(_cut, disk, scan)))

    def _as_new_node(self, lossy: Remedy) -> Remedy:
        """Under its old id, the short log would count as whole, and other copies be cut to it."""
        disk = self._disk
        if not has_peer_in_sync(disk):
            return lossy

        def apply() -> None:
            disk.remove(STATE_FILE)
            disk.sync_names()
            lossy.apply()

        description = f"{lossy.description}; the node then rejoins as a new replica"
        return Remedy(description, [*lossy.names, STATE_FILE], apply)

    def _rebuild_manifest(self) -> Remedy | None:
        disk = self._disk
        for manifest in reversed(layout.possible_manifests(disk)):
            starts = layout.segment_starts(disk, manifest)
            if starts and starts[0] <= manifest.offset:
                names = [name for name in disk.names() if name == layout.MANIFEST]
                write = partial(layout.write_manifest, disk, manifest)
                return Remedy("write it again, for the newest snapshot and log", names, write)
        return None


def examine(disk: Disk) -> Examination:
    """The node's settings are not known, and each database costs memory."""
    found = Examination(disk, DATABASES.default)
    if found.damage is not None and "'databases' setting" in found.damage.problem:
        return Examination(disk, "1024")
    return found


def _cut(disk: Disk, scan: LogScan) -> None:
    last = open_segment(disk, scan.manifest.generation, scan.segments[-1].start)
    with contextlib.closing(last.file):
        cut_log(disk, last, scan.end, scan.later_names())


def _restart_log(disk: Disk, manifest: Manifest, names: list[str], marker: int) -> None:
    for name in reversed(names):
        disk.remove(name)
    create_segment(disk, manifest.generation, manifest.offset, Sizes().first_segment, marker)
