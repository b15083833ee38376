"""Recognises a directory whose newest data is in Redis's append-only files, which are not read."""

import contextlib

from slotwise.node.config.settings import Config
from slotwise.node.config.unsupported import APPEND_DIRECTORY, APPEND_FILE
from slotwise.node.rdb.writer import is_own_file
from slotwise.node.storage import layout
from slotwise.node.storage.saver import DBFILENAME
from slotwise.node.system.disk import Disk
from slotwise.node.system.errors import StartError

_HEAD_SIZE = 64


def refuse_redis_log(disk: Disk, config: Config) -> None:
    """Raises StartError, unless Slotwise already keeps its own data beside those files."""
    names, dump = disk.names(), config[DBFILENAME]
    settings = APPEND_DIRECTORY, APPEND_FILE
    wanted = [config[each] for each in settings] + [each.default for each in settings]
    found = next((name for name in wanted if name in names), None)
    if found is None or layout.data_files(disk):
        return
    if dump in names:
        with contextlib.closing(disk.open(dump)) as file:
            if is_own_file(file.read(0, _HEAD_SIZE)):
                return
    raise StartError(
        f"{disk.describe(found)} holds Redis's append-only data, which Slotwise cannot read: "
        f"run SAVE in Redis, stop it, and start this node on a directory with only its {dump}"
    )
