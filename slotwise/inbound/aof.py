"""Recognises Redis's append-only files."""

import os
from pathlib import Path

from slotwise.node.rdb import format
from slotwise.node.storage.layout import Damage
from slotwise.node.storage.redis_aof import listed_files
from slotwise.primaries import TransferError

_RDB_ENDING = 9


def aof_parts(path: Path) -> list[Path]:
    """The files to replay, in order. None if this is no AOF."""
    if path.is_dir():
        manifests = list(path.glob("*.manifest")) or list(path.glob("appendonlydir/*.manifest"))
        # Redis writes its next manifest under a temporary name.
        manifests = [each for each in manifests if not each.name.startswith("temp-")]
        if len(manifests) != 1:
            raise TransferError(f"{path} is not a regular file, or a directory with one manifest")
        return _listed_in(manifests[0])
    if path.suffix == ".manifest":
        return _listed_in(path)
    with path.open("rb") as file:
        head = file.read(1)
        file.seek(max(0, file.seek(0, os.SEEK_END) - _RDB_ENDING))
        tail = file.read()
    # An AOF may begin as an RDB file does.
    ends_with_command = tail.endswith(b"\r\n") and tail[0] != format.END
    return [path] if head in (b"*", b"#") or ".aof" in path.suffixes or ends_with_command else []


def _listed_in(manifest: Path) -> list[Path]:
    try:
        return [
            manifest.parent / name for name in listed_files(manifest.name, manifest.read_bytes())
        ]
    except Damage as damage:
        raise TransferError(f"{manifest}: {damage.problem}") from None
