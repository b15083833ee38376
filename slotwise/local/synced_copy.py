"""A copy of what a node has synced, which is all that a power cut leaves of its directory.

Contents and names become durable separately, as on a real disk. So each content is a file with an
id of its own, and an index, which is replaced in one step, gives the ids their names.
"""

import json
import os
import secrets
import shutil
from pathlib import Path


def new_id() -> str:
    return secrets.token_hex(8)


class SyncedCopy:
    def __init__(self, folder: Path) -> None:
        self.contents = folder / "synced"
        self._index = folder / "names.json"

    def names(self) -> dict[str, str]:
        """Each file's id, by its name."""
        return dict(json.loads(self._index.read_bytes()))

    def save_names(self, names: dict[str, str]) -> None:
        draft = self._index.with_suffix(".draft")
        draft.write_text(json.dumps(names))
        draft.replace(self._index)

    def add(self, path: Path) -> str:
        """Takes the whole file as synced, and returns its id."""
        return Path(shutil.copy(path, self.contents / new_id())).name

    def take_from(self, data: Path) -> None:
        shutil.rmtree(self.contents, ignore_errors=True)
        self.contents.mkdir()
        self.save_names({path.name: self.add(path) for path in _files(data)})

    def put_back(self, data: Path) -> None:
        for path in _files(data):
            path.unlink()
        for name, id in self.names().items():
            if (self.contents / id).exists():
                shutil.copy(self.contents / id, data / name)
            else:
                (data / name).touch(0o600)


def _files(data: Path) -> list[Path]:
    names = os.listdir(data) if data.exists() else []
    return [path for name in names if (path := data / name).is_file() and not path.is_symlink()]
