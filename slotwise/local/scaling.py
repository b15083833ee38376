"""Adds and removes node processes under a running `slotwise up`.

A command asks for a node by creating its folder. The launcher stops a node once the node's own
state file says that it was removed. So neither side depends on the other staying alive.
"""

import fcntl
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from slotwise.cluster.map import Address
from slotwise.cluster.state import SavedState
from slotwise.local.cluster import LocalCluster
from slotwise.local.errors import LaunchError
from slotwise.local.layout import node_folder, node_indexes
from slotwise.local.ports import check_free
from slotwise.local.process import Process
from slotwise.node.clustering.settings import BUS_PORT_OFFSET, STATE_FILE
from slotwise.node.clustering.state_file import decode_state

_LOCK_FILE = "up.lock"
_MOST_NODES = 1000
_START_SECONDS = 60.0
_POLL_SECONDS = 0.02
# A removed node keeps running this long, since redis-cli sends it one more command.
_CHECK_SECONDS = 0.5


class NodeFolderWatcher:
    """Runs in `slotwise up`: starts a node for each new folder, and stops removed nodes."""

    def __init__(self, cluster: LocalCluster) -> None:
        self._cluster = cluster
        self._lock = (cluster.layout.root / _LOCK_FILE).open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._epoch = 0
        self._check_at = 0.0
        self._leaving: list[Process] = []

    def follow(self) -> Iterator[str]:
        """Starts and stops processes as needed, and yields a message for each."""
        cluster, layout = self._cluster, self._cluster.layout
        for index in sorted(node_indexes(layout.root) - set(layout.nodes)):
            try:
                yield f"{cluster.add_node(index=index, joins=False)} added"
            except LaunchError as error:
                with suppress(OSError):
                    layout.node_directory(index).rmdir()
                    yield f"cannot add a node: {error}"
        if time.monotonic() >= self._check_at:
            self._check_at = time.monotonic() + _CHECK_SECONDS
            yield from self._retire_removed()

    def close(self) -> None:
        self._note_shape()
        self._lock.close()

    def _note_shape(self) -> None:
        layout = self._cluster.layout
        for index in layout.nodes:
            state = _state_in(layout.node_directory(index))
            if state and (known := state.committed) and known.epoch > self._epoch:
                self._epoch = known.epoch
                layout.set_shards(sum(1 for shard in known.shards if shard.slots))

    def _retire_removed(self) -> Iterator[str]:
        cluster, layout, was_leaving = self._cluster, self._cluster.layout, self._leaving
        self._note_shape()
        self._leaving = [
            process
            for index, process in zip(layout.nodes, cluster.nodes, strict=True)
            if (state := _state_in(layout.node_directory(index))) and state.has_left
        ]
        for process in self._leaving:
            if process in was_leaving and len(cluster.nodes) > 1:
                cluster.retire_node(process)
                yield f"{process} has left the cluster, so its folder was deleted"


class LauncherClient:
    """Runs in `slotwise cluster`: asks a running `slotwise up` for new nodes."""

    def __init__(self, root: Path, host: str, first_port: int) -> None:
        self.host = host
        self._root = root
        self._first_port = first_port

    @staticmethod
    def of(directory: Path, node_id: str, address: Address) -> "LauncherClient | None":
        """The `slotwise up` on this machine that runs that node, if there is one."""
        root, state = directory.parent, _state_in(directory)
        if state is None or state.node_id != node_id or not _is_locked(root / _LOCK_FILE):
            return None
        index = next(each for each in node_indexes(root) if node_folder(root, each) == directory)
        return LauncherClient(root, address.host, address.port - index)

    def start_nodes(self, number: int) -> list[int]:
        """Returns the ports of that many nodes that are in no cluster. Raises LaunchError."""
        taken = node_indexes(self._root)
        unused = (index for index in range(_MOST_NODES) if index not in taken)
        indexes = list(islice(filter(self._has_free_ports, unused), number))
        if len(indexes) < number:
            raise LaunchError(f"no port after {self._first_port} is free for a new node")
        folders = [node_folder(self._root, index) for index in indexes]
        for folder in folders:
            folder.mkdir(0o700)
        deadline = time.monotonic() + _START_SECONDS
        while not all(map(_state_in, folders)):
            if time.monotonic() > deadline or not all(map(Path.exists, folders)):
                raise LaunchError(f"a new node did not start; see {self._root / 'logs'}")
            time.sleep(_POLL_SECONDS)
        return [self._first_port + index for index in indexes]

    def _has_free_ports(self, index: int) -> bool:
        port = self._first_port + index
        try:
            check_free(self.host, [port, port + BUS_PORT_OFFSET], "--node-port")
        except LaunchError:
            return False
        return True


def _state_in(directory: Path) -> SavedState | None:
    try:
        return decode_state((directory / STATE_FILE).read_bytes())
    except (OSError, ValueError):
        return None


def _is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
