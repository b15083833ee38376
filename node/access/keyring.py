"""The keys by which nodes and proxies prove to each other that they belong to the cluster.

A configured secret is the only key. Without one, which is allowed only on loopback, there are:

- the secret that the cluster made up, which its members keep in their maps;
- the empty key, while anyone may log in as an administrator;
- for nodes only, the hashes of the administrators' passwords, so that blank nodes can join.
"""

from typing import Final

from slotwise.node.access.permissions import User
from slotwise.node.access.secret import OPEN_KEY, configured_secret
from slotwise.node.access.users import Access
from slotwise.node.commands import table
from slotwise.node.config.settings import Config

MOST_KEYS: Final = 16

_GRANT: Final = [b"acl", b"setuser", b"anyone"]


class Keyring:
    def __init__(self, config: Config, access: Access) -> None:
        """Raises ConfigError."""
        self.configured = configured_secret(config)
        self.generated_secret = b""
        # Set while a restarted node has only its saved users, whose passwords may be revoked.
        self.is_stale = False
        self._access = access

    def for_nodes(self, is_dialling: bool) -> list[bytes]:
        if self.configured:
            return [self.configured]
        if self.generated_secret and self.is_stale and not is_dialling:
            return [self.generated_secret]
        # Until the shards agree on users, the configured ones are all that they surely share.
        configured = {} if self.generated_secret else self._access.configured
        keys = [*_login_keys(self._access.users), *_login_keys(configured)]
        return list(
            dict.fromkeys([self.generated_secret, *keys] if self.generated_secret else keys)
        )[:MOST_KEYS]

    def for_proxies(self) -> list[bytes]:
        keys = [key for key in (self.configured or self.generated_secret,) if key]
        is_open = OPEN_KEY in _login_keys(self._access.users)
        return keys + [OPEN_KEY] * (is_open and not self.configured and not self.is_stale)


def _login_keys(users: dict[str, User]) -> list[bytes]:
    """The keys of users who may run ACL SETUSER. Such a user can grant itself any right, so access
    to the bus gives it nothing more."""
    command = table.lookup(_GRANT)
    admins = [user for user in users.values() if user.enabled and not user.refusal(command, _GRANT)]
    if any(not user.needs_password for user in admins):
        return [OPEN_KEY]
    return sorted(digest.encode() for user in admins for digest in user.password_hashes)
