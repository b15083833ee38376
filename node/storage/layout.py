"""The files of a data directory, and the manifest that says which of them count."""

import re
from zlib import crc32

import msgspec

from slotwise.node.system.disk import Disk, read_file, replace_file, size_of

VERSION = 1
MANIFEST = "manifest"
SPARE = "log-spare.tmp"
INCOMING = "snapshot-incoming.tmp"

_SEGMENT = re.compile(r"log-(\d+)-(\d{20})\.aof")
_SNAPSHOT = re.compile(r"snapshot-(\d+)-(\d{20})\.rdb(\.tmp)?")


class Damage(Exception):
    """A file cannot be used. `position` is a byte offset in it, if there is one to tell."""

    def __init__(self, name: str, position: int | None, problem: str) -> None:
        super().__init__(name, position, problem)
        self.name = name
        self.position = position
        self.problem = problem

    def explain(self, disk: Disk) -> str:
        place = "" if self.position is None else f" at offset {self.position}"
        return f"{disk.describe(self.name)}{place}: {self.problem}"


class UnknownVersion(Damage):
    def __init__(self, name: str, version: int) -> None:
        super().__init__(name, None, f"format version {version} needs a newer Slotwise")


class Unreplayable(Damage):
    """An intact batch of the log fails when it is run."""


class _Versioned(msgspec.Struct, frozen=True):
    version: int = VERSION


class Manifest(_Versioned, frozen=True):
    """The data set is a snapshot (none if its size is 0), then the log from `offset` on."""

    # Rises whenever the log starts afresh, so that files of two logs never mix. 0 is no log yet.
    generation: int = 0
    offset: int = 0
    # Of the frame that ends at `offset`.
    term: int = 0
    snapshot_size: int = 0

    @property
    def snapshot(self) -> str:
        return f"snapshot-{self.generation}-{self.offset:020}.rdb"


def segment_name(generation: int, start: int) -> str:
    return f"log-{generation}-{start:020}.aof"


def segment_starts(disk: Disk, manifest: Manifest) -> list[int]:
    """Those of the segment that holds the manifest's offset and of all later ones."""
    matches = filter(None, map(_SEGMENT.fullmatch, disk.names()))
    starts = sorted(int(match[2]) for match in matches if int(match[1]) == manifest.generation)
    earlier = sum(start <= manifest.offset for start in starts)
    return starts[max(0, earlier - 1) :]


def data_files(disk: Disk) -> list[str]:
    return [name for name in disk.names() if _SEGMENT.fullmatch(name) or _SNAPSHOT.fullmatch(name)]


def possible_manifests(disk: Disk) -> list[Manifest]:
    """What a lost manifest may have said, going by the files' names. The newest comes last."""
    found = []
    for name in disk.names():
        if (match := _SNAPSHOT.fullmatch(name)) and not match[3]:
            size = size_of(disk, name)
            found.append(Manifest(VERSION, int(match[1]), int(match[2]), 0, size))
        elif (match := _SEGMENT.fullmatch(name)) and int(match[2]) == 0:
            found.append(Manifest(generation=int(match[1])))
    return sorted(found, key=lambda manifest: (manifest.generation, manifest.offset))


def read_manifest(disk: Disk) -> Manifest:
    if MANIFEST not in disk.names():
        if data_files(disk):
            raise Damage(MANIFEST, None, "the file is missing")
        return Manifest()
    content = read_file(disk, MANIFEST)
    line = content.partition(b"\n")[0]
    if content != _with_checksum(line):
        raise Damage(MANIFEST, 0, "the checksum is wrong")
    version = msgspec.json.decode(line, type=_Versioned).version
    if version != VERSION:
        raise UnknownVersion(MANIFEST, version)
    return msgspec.json.decode(line, type=Manifest)


def write_manifest(disk: Disk, manifest: Manifest) -> None:
    """Blocks. If it fails, a restart may find the old manifest or the new."""
    replace_file(disk, MANIFEST, _with_checksum(msgspec.json.encode(manifest)))


def remove_leftovers(disk: Disk, manifest: Manifest, in_use: frozenset[str] = frozenset()) -> None:
    """Delete the segments and snapshots that `manifest`, the one on disk, does not need. Blocks."""
    # Listed first, as the log may gain a segment at any moment.
    leftovers = set(data_files(disk)) - in_use - {manifest.snapshot}
    for start in segment_starts(disk, manifest):
        leftovers.discard(segment_name(manifest.generation, start))
    disk.sync_names()
    if leftovers:
        for name in sorted(leftovers):
            disk.remove(name)
        disk.sync_names()


def _with_checksum(line: bytes) -> bytes:
    return b"%b\n%08x\n" % (line, crc32(line))
