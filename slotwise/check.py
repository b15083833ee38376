"""`slotwise check`: explains damage in a data directory, and repairs it on request."""

import contextlib
import sys
import tempfile
from pathlib import Path

from slotwise.examination import Examination, Repair, examine
from slotwise.node.clustering.settings import STATE_FILE
from slotwise.node.storage.directory import copy_file
from slotwise.node.storage.layout import MANIFEST
from slotwise.node.storage.saver import DBFILENAME
from slotwise.node.system.disk import RealDisk, replace_file
from slotwise.node.system.errors import StartError

_PATTERNS = (MANIFEST, "log-*.aof", "snapshot-*.rdb", DBFILENAME.default)
_SET_ASIDE = "set-aside.resp"


def check(directory: Path, *, repair: bool = False, last_copy: bool = False) -> None:
    """Load a stopped node's files as a start would, and explain any damage.

    The exit status is 1 if a node would refuse to start, or if the log seems to be shortened.

    Parameters
    ----------
    directory
        A node's data directory, or one that `slotwise up` made.
    repair
        Repair what can be repaired, which may drop writes. Files are copied before they change.
    last_copy
        No other copy of this node's shard loads, so keys may be set aside in this one.
    """
    nodes = _data_directories(directory, "") or _data_directories(directory, "*/")
    if not nodes:
        sys.exit(f"slotwise check: {directory} holds no log and no snapshot")
    if last_copy and len(nodes) > 1:
        sys.exit("slotwise check: --last-copy takes one node's directory")
    try:
        results = [_check_node(path, repair, last_copy) for path in nodes]
    except (OSError, StartError) as error:
        sys.exit(f"slotwise check: {error}")
    if not all(results):
        sys.exit(1)
    print("The files cannot show whether they are an older copy.")


def _data_directories(directory: Path, prefix: str) -> list[Path]:
    return sorted({path.parent for name in _PATTERNS for path in directory.glob(prefix + name)})


def _check_node(path: Path, repair: bool, is_last_copy: bool) -> bool:
    with contextlib.closing(RealDisk(path)) as disk:
        try:
            disk.lock()
        except BlockingIOError:
            print(f"{path} is in use. Stop its node first.")
            return False
        while (found := examine(disk, is_last_copy)).damage is not None:
            print(f"Damaged: {found.damage.explain(disk)}.")
            if STATE_FILE in disk.names() and not is_last_copy:
                print("If the shard has another copy, move this directory away and start the node.")
            remedy = found.remedy
            if remedy is None:
                print("This cannot be repaired. Restore the directory from a backup.")
                return False
            if remedy.needs_last_copy:
                print(
                    "If no copy loads, move the others away. "
                    f"`slotwise check {path} --repair --last-copy` would {remedy.description}."
                )
                return False
            if not repair:
                print(f"`slotwise check --repair` would {remedy.description}.")
                return False
            if remedy.names:
                _keep_copies(path, disk, remedy)
            print(f"Repairing: {remedy.description}.")
            remedy.apply()
        return _report(path, disk, found)


def _report(path: Path, disk: RealDisk, found: Examination) -> bool:
    """On files that a node would load."""
    if found.early_end is not None:
        print(
            f"Writes may be missing: {found.early_end.explain(disk)}. It has been shortened, "
            "unless the node crashed just as the file grew. Use another copy or a backup if there "
            f"is one. A node would start with the {found.keys:,} keys that are left."
        )
        return False
    if found.tear is not None:
        print(f"{found.tear.explain(disk)}, which the node will cut off. A crash leaves that.")
    elif found.is_open_ended:
        print(f"The log in {path} is not sealed, so the files do not show where it should end.")
    print(f"{path} shows no damage, and holds {found.keys:,} keys.")
    return True


def _keep_copies(path: Path, disk: RealDisk, remedy: Repair) -> None:
    folder = Path(tempfile.mkdtemp(prefix="before-repair-", dir=path))
    for name in remedy.names:
        copy_file(disk, name, f"{folder.name}/{name}")
    print(f"Copies are in {folder}.")
    with contextlib.closing(RealDisk(folder)) as copies:
        copies.sync_names()
        if remedy.saved:
            replace_file(copies, _SET_ASIDE, remedy.saved)
            print(f"What is set aside is in {copies.describe(_SET_ASIDE)}.")
