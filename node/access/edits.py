"""When the configuration last changed each user, so that the later of an edit and an ACL command
can win. A node goes by what it has seen itself, since file times change on every deployment."""

import json

from node.access.permissions import User
from node.access.rules import rules_of
from node.storage.disk import Disk, read_file, replace_file
from node.wire.errors import encoded

FILE_NAME = "configured-users.json"

# Most nodes have only the stock user, whose digest is not worth loading OpenSSL for.
_STOCK_RULES = "on nopass sanitize-payload ~* &* +@all"
_STOCK_DIGEST = "f4dc4de36615f4ffaf743e0437e124275af90692874a10e6d056f13396155ceb"


class Edits:
    def __init__(self, disk: Disk | None = None) -> None:
        self._disk = disk
        # By name: a digest of the definition, empty once it is gone, and since when in Unix ms.
        self._seen: dict[str, tuple[str, int]] = {}
        if disk is not None and FILE_NAME in disk.names():
            stored = json.loads(read_file(disk, FILE_NAME))
            self._seen = {name: (digest, when) for name, (digest, when) in stored.items()}

    def last_edit(self, name: str) -> int:
        return self._seen.get(name, ("", 0))[1]

    def observe(self, users: dict[str, User], now: int) -> None:
        """What a node is first started with is no edit: it gives way to the cluster's users."""
        when = now if self._seen else 0
        digests = dict.fromkeys(self._seen, "") | {name: _digest(users[name]) for name in users}
        edited = {
            name: (digest, when)
            for name, digest in digests.items()
            if digest != self._seen.get(name, ("", 0))[0]
        }
        if edited and self._disk is not None:
            replace_file(self._disk, FILE_NAME, json.dumps(self._seen | edited).encode())
        self._seen |= edited


def _digest(user: User) -> str:
    rules = " ".join(rules_of(user))
    if rules == _STOCK_RULES:
        return _STOCK_DIGEST
    import hashlib

    return hashlib.sha256(encoded(rules)).hexdigest()
