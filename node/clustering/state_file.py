"""The file with a node's id, its Raft state and the last map that it knew."""

import logging
import zlib
from functools import partial
from random import Random
from typing import Final

from slotwise.cluster.founding import random_id
from slotwise.cluster.state import SavedState
from slotwise.node.clustering.settings import STATE_FILE
from slotwise.node.storage import layout
from slotwise.node.system.disk import Disk, Done, Worker, read_file, replace_file
from slotwise.node.system.errors import StartError

log: Final = logging.getLogger(__name__)

_CHECKSUM_SIZE: Final = 4


class StateFile:
    def __init__(self, disk: Disk, worker: Worker) -> None:
        self._disk = disk
        self._worker = worker

    def load(self, random: Random) -> SavedState:
        """The saved state. Without one this is a new node, whose id is made durable first."""
        path = self._disk.describe(STATE_FILE)
        try:
            if STATE_FILE not in self._disk.names():
                self._write(SavedState(random_id(random)))
            # The last run may have died between its rename and the sync of that.
            self._disk.sync_names()
            state = decode_state(read_file(self._disk, STATE_FILE))
            if state.committed is not None and self._has_lost_log():
                # The map may list that id as in sync, so a node without the data must not use it.
                log.warning("The log of node %s is gone, so this is a new node", state.node_id)
                self._write(state := SavedState(random_id(random)))
            return state
        except OSError as error:
            raise StartError(f"cannot use {path}: {error.strerror}") from None
        except ValueError as error:
            raise StartError(
                f"{path} is damaged or from a later release ({error}); "
                "with an empty directory this node would rejoin as a new replica"
            ) from None

    def save(self, state: SavedState, done: Done) -> None:
        """Each call writes a new file, so a retry never trusts an fsync that has failed."""
        self._worker.run(partial(self._write, state), done)

    def _has_lost_log(self) -> bool:
        return layout.MANIFEST not in self._disk.names() and not layout.data_files(self._disk)

    def _write(self, state: SavedState) -> None:
        replace_file(self._disk, STATE_FILE, _with_checksum(state.encode()))


def has_peer_in_sync(disk: Disk) -> bool:
    """Whether this is the directory of a member whose shard had another copy of every write."""
    if STATE_FILE not in disk.names():
        return False
    try:
        state = decode_state(read_file(disk, STATE_FILE))
    except ValueError:
        return False
    shard = state.committed.shard_of_node(state.node_id) if state.committed else None
    return shard is not None and shard.in_sync != (state.node_id,)


def decode_state(content: bytes) -> SavedState:
    """Raises ValueError."""
    payload = content[_CHECKSUM_SIZE:]
    if content != _with_checksum(payload):
        raise ValueError("its checksum is wrong")
    return SavedState.decode(payload)


def _with_checksum(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(_CHECKSUM_SIZE, "big") + payload
