"""A file that only holds disk space, for the writes that a full disk must not stop.

Any thread may call these functions, and they block. `node/storage/reserve.py` decides its size.
"""

from __future__ import annotations

import errno
from contextlib import closing, suppress
from threading import RLock
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from slotwise.node.system.disk import Disk, File

NAME = "reserve.tmp"
# The least that each attempt draws. Space comes in blocks, and another process may take it first.
_LEAST_DRAWS = (1, 2**12, 2**16, 2**16)
# Whoever draws waits for no more than one such step.
_LARGEST_STEP = 16 * 2**20
_lock = RLock()


def is_lack_of_space(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def size(disk: Disk) -> int:
    with suppress(OSError), closing(disk.open(NAME)) as file:
        return file.size()
    return 0


def write(disk: Disk, floor: int, file: File, position: int, *parts: bytes) -> None:
    """As `file.write`, but takes the space that it lacks from the reserve, down to `floor`."""
    for least in _LEAST_DRAWS:
        try:
            return file.write(position, *parts)
        except OSError as error:
            lacking = position + sum(map(len, parts)) - file.size()
            if not (is_lack_of_space(error) and _draw(disk, lacking, least, floor)):
                raise
    return file.write(position, *parts)


def resize(disk: Disk, wanted: int, margin: int, least_step: int) -> None:
    """Raises OSError unless `margin` bytes are free afterwards. It then holds what it could get."""
    with closing(disk.open(NAME) if NAME in disk.names() else disk.create(NAME)) as file:
        with _lock:
            file.truncate(min(file.size(), wanted))
        step = _LARGEST_STEP
        while file.size() < wanted:
            step = min(step, wanted - file.size())
            try:
                _grow(file, step, step)
            except OSError:
                step //= 4
                if step < least_step:
                    raise
        if margin:
            _grow(file, margin, 0)


def _grow(file: File, amount: int, kept: int) -> None:
    with _lock:
        end = file.size()
        try:
            file.allocate(end + amount)
            end += kept
        finally:
            file.truncate(end)


def _draw(disk: Disk, amount: int, least: int, floor: int) -> bool:
    with _lock, suppress(OSError), closing(disk.open(NAME)) as file:
        if file.size() - floor >= max(amount, 1):
            file.truncate(max(file.size() - max(amount, least), floor))
            return True
    return False
