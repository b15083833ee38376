"""Saves what a node is about to cut from its log, or to replace with another node's snapshot.

The files are in the form of Redis's AOF: commands, after a snapshot if the cut reaches into that.
The node never reads them. It keeps the newest few.
"""

import contextlib
import errno
import re
from collections.abc import Iterator
from typing import Final

from slotwise.node.storage.frames import BadFrame, Frame
from slotwise.node.storage.layout import Damage, Manifest
from slotwise.node.storage.scan import LogScan
from slotwise.node.system import reserve_file
from slotwise.node.system.disk import Disk
from slotwise.node.wire.reply import encode_request

_TEMPORARY: Final = "cut.tmp"
_TAIL: Final = "cut"
_WHOLE: Final = "replaced"
# Counted apart, so that the small tails of ordinary failovers never push out a whole data set.
_KEPT: Final = {_TAIL: 16, _WHOLE: 2}
_CHUNK_SIZE: Final = 2**20


def next_name(disk: Disk, manifest: Manifest, start: int) -> str:
    kind = _WHOLE if start < manifest.offset else _TAIL
    return _name(kind, max(_numbers(disk, kind), default=0) + 1)


def save(disk: Disk, manifest: Manifest, start: int, end: int, name: str, floor: int) -> None:
    """The data between two offsets of the log, durably. `floor` is of the reserve. Blocks."""
    try:
        with contextlib.closing(disk.create(_TEMPORARY)) as file:
            position = 0
            for chunk in _contents(disk, manifest, start, end):
                reserve_file.write(disk, floor, file, position, chunk)
                position += len(chunk)
            file.sync()
        disk.rename(_TEMPORARY, name)
    except Damage as damage:
        raise OSError(errno.EIO, damage.explain(disk)) from None
    finally:
        disk.remove(_TEMPORARY)
    disk.sync_names()
    for kind, count in _KEPT.items():
        for number in _numbers(disk, kind)[:-count]:
            disk.remove(_name(kind, number))


def _name(kind: str, number: int) -> str:
    return f"{kind}-{number}.aof"


def _numbers(disk: Disk, kind: str) -> list[int]:
    matches = (re.fullmatch(rf"{kind}-([1-9]\d*)\.aof", name) for name in disk.names())
    return sorted(int(match[1]) for match in matches if match)


def _contents(disk: Disk, manifest: Manifest, start: int, end: int) -> Iterator[bytes]:
    if start < manifest.offset and manifest.snapshot_size:
        with contextlib.closing(disk.open(manifest.snapshot)) as snapshot:
            for position in range(0, manifest.snapshot_size, _CHUNK_SIZE):
                yield snapshot.read(position, _CHUNK_SIZE)
    with contextlib.closing(LogScan(disk, manifest)) as scan:
        try:
            yield from (_commands(frame) for frame in scan.frames(end) if frame.offset >= start)
        except BadFrame as error:
            raise scan.damage(str(error)) from None


def _commands(frame: Frame) -> bytes:
    # Each frame starts in database 0.
    return b"".join(
        encode_request([b"SELECT", b"%d" % effect] if isinstance(effect, int) else effect)
        for effect in [0, *frame.effects()]
    )
