"""The command `slotwise backup`."""

import os
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from slotwise.backup.chains import find_chains
from slotwise.backup.follow import Follower, repair
from slotwise.backup.listing import list_backup
from slotwise.backup.recorder import write_snapshot
from slotwise.backup.times import now, parse_duration, show
from slotwise.backup.writer import prune
from slotwise.node.storage.layout import Damage
from slotwise.node.system.disk import Disk, RealDisk, make_directory
from slotwise.outbound.reader import ChangeReader
from slotwise.primaries import DEFAULT_ADDRESS, Primaries, TransferError, Unavailable
from slotwise.transfer import Flag, counted, progress_bar, reported, say

_PATIENCE_SECONDS = 30
_RETRY_SECONDS = 1


def backup(
    directory: Path,
    /,
    *,
    address: str = DEFAULT_ADDRESS,
    follow: Flag = False,
    keep: str | None = None,
    list_: Annotated[bool, Parameter(name="--list", negative=())] = False,
    match: str | None = None,
) -> None:
    """Save a snapshot of a cluster or node, and with --follow every change after it.

    A backup holds keys, function libraries, users and cluster-wide settings. `slotwise restore`
    brings back any moment that it covers. The password is read from SLOTWISE_PASSWORD.

    Parameters
    ----------
    directory
        Where the files are. A later run adds to it.
    address
        A node or the proxy, as host:port, or a redis:// or rediss:// URL.
    follow
        Go on saving changes until Ctrl-C or SIGTERM. It resumes where the last run ended.
    keep
        Delete what is not needed to go back this far, such as 36h or 7d. By default all is kept.
    list_
        Only check the files, and show which moments they cover.
    match
        With --list, find the commands whose name or an argument matches this glob pattern.
        'NAME PATTERN' asks for both.
    """
    with reported("backup"):
        if list_ and (follow or keep):
            raise TransferError("--list goes with neither --follow nor --keep")
        if match is not None and not list_:
            raise TransferError("--match needs --list")
        if list_:
            _list(directory, None if match is None else os.fsencode(match))
            return
        duration = None if keep is None else parse_duration(keep)
        with closing(Primaries(address)) as primaries:
            primaries.discover([b"CLUSTER", b"SLOTS"])
        with closing(_claim(directory)) as disk:
            try:
                repair(disk)
                if follow:
                    Follower(disk, address, duration).run()
                else:
                    _save_once(disk, address, duration)
            except OSError as error:
                raise TransferError(f"cannot write to {directory}: {error.strerror}") from None
            except Damage as damage:
                raise TransferError(damage.explain(disk)) from None


def _list(directory: Path, pattern: bytes | None) -> None:
    with closing(RealDisk(directory)) as disk:
        if not (chains := find_chains(disk)):
            raise TransferError(f"{directory} holds no backup")
        if not list_backup(disk, chains, pattern):
            sys.exit(1)


def _claim(directory: Path) -> RealDisk:
    if not directory.exists():
        make_directory(directory)
        directory.chmod(0o700)
    disk = RealDisk(directory)
    try:
        disk.lock()
    except BlockingIOError:
        disk.close()
        raise TransferError(f"{directory} is in use by another process") from None
    return disk


def _save_once(disk: Disk, address: str, keep: int | None) -> None:
    with (
        closing(Primaries(address)) as primaries,
        closing(ChangeReader(primaries, with_configuration=True)) as reader,
        progress_bar() as progress,
    ):
        task, deadline = progress.add_task("Saving", total=None), None

        def report(keys: int, expected: int) -> None:
            progress.update(task, completed=keys, total=expected)

        while True:
            try:
                chain, keys = write_snapshot(disk, reader, report, follows=False)
                break
            except Unavailable:
                deadline = deadline or time.monotonic() + _PATIENCE_SECONDS
                if time.monotonic() > deadline:
                    raise
                time.sleep(_RETRY_SECONDS)
    say(f"Saved a snapshot of {counted(keys, 'key')} at {show(chain.start)}")
    if keep is not None:
        prune(disk, min(now(), chain.start) - keep)
