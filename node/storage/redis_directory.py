"""Finds the append-only files that Redis has left in a node's directory."""

import contextlib

from slotwise.node.config.general import CLUSTER_ENABLED
from slotwise.node.config.settings import Config
from slotwise.node.config.unsupported import APPEND_DIRECTORY, APPEND_FILE
from slotwise.node.rdb.writer import is_own_file
from slotwise.node.storage import layout
from slotwise.node.storage.redis_aof import listed_files
from slotwise.node.storage.saver import DBFILENAME
from slotwise.node.storage.settings import APPENDONLY
from slotwise.node.system.disk import Disk, read_file
from slotwise.node.system.errors import StartError

_HEAD_SIZE = 64


def redis_log(disk: Disk, config: Config) -> list[str]:
    """The files to replay, for a node that has no log of its own to load. None if Slotwise has
    saved data beside them. Raises StartError if it is unclear what to load."""
    names, dump = disk.names(), config[DBFILENAME]
    folders, files = (
        dict.fromkeys([config[each], each.default]) for each in (APPEND_DIRECTORY, APPEND_FILE)
    )
    found = next((name for name in [*folders, *files] if name in names), None)
    if found is None or (dump in names and _is_own(disk, dump)):
        return []
    if not (config[APPENDONLY] or config[CLUSTER_ENABLED]):
        if layout.data_files(disk):
            return []
        raise StartError(
            f"{disk.describe(found)} holds Redis's append-only data: "
            f"set appendonly yes to load it, or move it away to load {dump}"
        )
    if found not in folders:
        return [found]
    for manifest in (f"{found}/{name}.manifest" for name in files):
        try:
            return [f"{found}/{name}" for name in listed_files(manifest, read_file(disk, manifest))]
        except FileNotFoundError:
            continue
        except layout.Damage as damage:
            raise StartError(damage.explain(disk)) from None
    raise StartError(
        f"{disk.describe(found)} has no {config[APPEND_FILE]}.manifest: "
        "set appendfilename as it was in Redis, or move that directory away"
    )


def _is_own(disk: Disk, name: str) -> bool:
    with contextlib.closing(disk.open(name)) as file:
        return is_own_file(file.read(0, _HEAD_SIZE))
