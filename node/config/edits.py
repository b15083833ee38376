"""Records when each user or setting was last edited in the configuration.

The later of an edit and a command wins. An edit's time is when the process first saw it, because
file times change on every deployment.
"""

import hashlib
import json
from typing import NamedTuple

import msgspec

from slotwise.node.config.settings import ConfigError
from slotwise.node.system.disk import Disk, read_file, replace_file
from slotwise.node.wire.errors import encoded


class Edit(NamedTuple):
    # Of the definition; empty once it is gone.
    digest: str
    # When it was noticed, in Unix milliseconds.
    when: int
    # The same on all nodes that saw the same change. Empty for what a node was first started with.
    id: str = ""


_NEVER = Edit("", 0)


class Edits:
    def __init__(self, disk: Disk | None = None, file_name: str = "") -> None:
        """Without a disk nothing is remembered. Raises ConfigError."""
        self._disk = disk
        self._file_name = file_name
        self._seen: dict[str, Edit] = {}
        self.is_first = disk is None or file_name not in disk.names()
        if disk is not None and not self.is_first:
            self._seen = _read(disk, file_name)

    def __getitem__(self, name: str) -> Edit:
        return self._seen.get(name, _NEVER)

    def names(self) -> list[str]:
        return list(self._seen)

    def compare(self, definitions: dict[str, str], when: int) -> dict[str, Edit]:
        """The edits that lead to these definitions."""
        digests = dict.fromkeys(self._seen, "") | {
            name: digest_of(definition) for name, definition in definitions.items()
        }
        return {
            name: Edit(digest, when, self._id_of(name, digest))
            for name, digest in digests.items()
            if digest != self[name].digest
        }

    def record(self, edits: dict[str, Edit]) -> None:
        """Raises ConfigError."""
        if self._disk is not None and (edits or self.is_first):
            try:
                replace_file(self._disk, self._file_name, json.dumps(self._seen | edits).encode())
            except OSError as error:
                path = self._disk.describe(self._file_name)
                raise ConfigError(f"cannot write {path}: {error.strerror}") from None
        self._seen |= edits
        self.is_first = False

    def _id_of(self, name: str, digest: str) -> str:
        return "" if self.is_first else digest_of(f"{self[name].digest} {digest}")[:16]


def digest_of(definition: str) -> str:
    return hashlib.sha256(encoded(definition)).hexdigest()


def _read(disk: Disk, name: str) -> dict[str, Edit]:
    path = disk.describe(name)
    try:
        # msgspec's own parser refuses the lone surrogates that stand for bytes in a name.
        stored = msgspec.convert(json.loads(read_file(disk, name)), dict[object, Edit])
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"{path} is damaged ({error}). It only records edits of the configuration:"
            " delete it, start once, and then repeat any edit that was not yet in force"
        ) from None
    return {str(name): edit for name, edit in stored.items()}
