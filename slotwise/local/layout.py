"""The launcher's directory: one folder for each node, the logs, the secret and the shape."""

import fcntl
import json
import os
import re
import secrets
import shutil
from pathlib import Path

from slotwise.local.errors import LaunchError
from slotwise.node.system.folders import explain_unusable, require_writable

_FORMAT = 1
_DEFAULT_SHARDS = 3
_DEFAULT_REPLICAS = 1
_NODE_FOLDER = re.compile(r"node-([1-9]\d{0,3})", re.ASCII)


def node_folder(root: Path, index: int) -> Path:
    return root / f"node-{index + 1}"


def node_indexes(root: Path) -> set[int]:
    matches = map(_NODE_FOLDER.fullmatch, os.listdir(root))
    return {int(match[1]) - 1 for match in matches if match}


class Layout:
    """Holds the directory locked until `close`. A new one takes the given shape."""

    def __init__(self, root: Path, shards: int | None, replicas: int | None) -> None:
        self.root = root.resolve()
        self.logs = self.root / "logs"
        self.secret_file = self.root / "cluster.secret"
        self._shape_file = self.root / "cluster.json"
        try:
            self.logs.mkdir(parents=True, exist_ok=True)
            require_writable(self.root)
            self._lock = os.open(self.root, os.O_RDONLY)
        except OSError as error:
            raise LaunchError(explain_unusable(self.root, error)) from None
        try:
            self._take_lock()
            # `nodes` has the index of each node, which fixes its folder and its port.
            self.shards, self.replicas, self.nodes = self._resolve_shape(shards, replicas)
        except BaseException:
            self.close()
            raise

    def node_directory(self, index: int) -> Path:
        return node_folder(self.root, index)

    def prepare(self) -> None:
        """Save the shard and replica counts. A start that fails earlier leaves them open."""
        if not self.secret_file.exists():
            self._write(self.secret_file, secrets.token_hex(32))
        if not self._shape_file.exists():
            self._save_shape()

    def add_node(self, index: int) -> None:
        self.nodes.append(index)
        self._save_shape()

    def remove_node(self, index: int) -> None:
        """Deletes its data. The folder is renamed first, so a remnant is not taken for a new
        node."""
        self.nodes.remove(index)
        self._save_shape()
        trash = self.root / "removed-node"
        shutil.rmtree(trash, ignore_errors=True)
        shutil.rmtree(self.node_directory(index).rename(trash))

    def set_shards(self, shards: int) -> None:
        if 0 < shards != self.shards:
            self.shards = shards
            self._save_shape()

    def close(self) -> None:
        os.close(self._lock)

    def _take_lock(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LaunchError(f"a cluster is already running in {self.root}") from None

    def _resolve_shape(
        self, shards: int | None, replicas: int | None
    ) -> tuple[int, int, list[int]]:
        if not self._shape_file.exists():
            shards = _DEFAULT_SHARDS if shards is None else shards
            replicas = _DEFAULT_REPLICAS if replicas is None else replicas
            if shards < 1 or replicas < 0:
                raise LaunchError("a cluster needs 1 or more shards, and 0 or more replicas")
            return shards, replicas, list(range(shards * (replicas + 1)))
        saved, nodes = self._read_shape()
        for name, wanted, command in (
            ("shards", shards, "add-shard or remove-shard"),
            ("replicas", replicas, "add-replica or remove-node"),
        ):
            if wanted not in (None, saved[name]):
                raise LaunchError(
                    f"the cluster in {self.root} has --{name} {saved[name]}, not {wanted}; "
                    f"start it as it is and resize it with `slotwise cluster` {command}, "
                    "or choose another --dir"
                )
        return saved["shards"], saved["replicas"], nodes

    def _read_shape(self) -> tuple[dict[str, int], list[int]]:
        try:
            saved = json.loads(self._shape_file.read_bytes())
            if saved["format"] != _FORMAT:
                raise LaunchError(f"{self._shape_file} was written by a newer Slotwise")
            shape = {name: int(saved[name]) for name in ("shards", "replicas")}
            return shape, list(map(int, saved["nodes"]))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise LaunchError(f"cannot read {self._shape_file}: {error!r}") from None

    def _save_shape(self) -> None:
        shape = {"shards": self.shards, "replicas": self.replicas, "nodes": self.nodes}
        self._write(self._shape_file, json.dumps({"format": _FORMAT, **shape}))

    def _write(self, path: Path, content: str) -> None:
        draft = path.with_suffix(".draft")
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(content + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.rename(path)
        os.fsync(self._lock)
