"""An engine's users: those of the configuration, overlaid by what commands have changed.

A standalone node keeps the changes in its log. In a cluster the map holds all the users, and the
log counts only until the shards have agreed on them.
"""

import hmac
import logging
from collections.abc import Callable
from typing import NamedTuple

from slotwise.cluster.config import ClusterConfig, UserEntry
from slotwise.node.access.denials import Denials
from slotwise.node.access.entries import REMOVED, changed_at, is_same_user, stored_rules, user_of
from slotwise.node.access.guard import AccessGuard
from slotwise.node.access.permissions import User
from slotwise.node.access.rules import build_user, password_hash, rules_of
from slotwise.node.access.settings import (
    DEFAULT_USER,
    PROTECTED_MODE,
    REQUIREPASS,
    USER,
    acl_path,
    configured_users,
    disabled_commands,
    opens_channels,
    plain_default_user,
)
from slotwise.node.clients.drain import disconnect
from slotwise.node.clients.inspection import is_local
from slotwise.node.clients.limits import ClientLimits
from slotwise.node.config.edits import Edit, Edits, digest_of
from slotwise.node.config.settings import Config
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import ACCESS, Service
from slotwise.node.pubsub.broker import PATTERN, Broker
from slotwise.node.storage.barrier import LOADING
from slotwise.node.system.disk import Disk
from slotwise.node.wire.errors import (
    CommandError,
    encoded,
    text,
)

log = logging.getLogger(__name__)

EDITS_FILE = "configured-users.json"
WRONG_PASSWORD = "WRONGPASS invalid username-password pair or user is disabled."
PROTECTED = (
    "DENIED Slotwise is running in protected mode: the default user has no password, so only"
    " clients on this machine are served. Set requirepass, or set protected-mode to no if the"
    " network is trusted."
)


class _Login(NamedTuple):
    when: int
    # Of the password, if one was given.
    digest: str = ""
    # Made while the users were stale. It counts as later than any change, whatever the clock says.
    is_provisional: bool = False


class Access(Service):
    def __init__(
        self,
        engine: Engine,
        denials: Denials,
        limits: ClientLimits,
        broker: Broker,
        disk: Disk | None,
    ) -> None:
        """Notices edits to the configuration since the last start. Raises ConfigError."""
        super().__init__(engine)
        self._broker = broker
        self._limits = limits
        self._denials = denials
        self._guard = AccessGuard(self._denials.explain)
        self.may_split = self._guard.may_split
        self._guard.disabled = disabled_commands(engine.config)
        # These settings as the next start will read them, ignoring CONFIG SET.
        self._stated_password = engine.config[REQUIREPASS]
        self._stated_all_channels = opens_channels(engine.config)
        self.configured = self._users_in_file()
        # By name: when a command last changed the user, and the result; None if it was deleted.
        self._changes: dict[str, tuple[int, User | None]] = {}
        self._cluster = ClusterConfig()
        edits = self._edits = Edits(disk, EDITS_FILE)
        # The configuration at the first start is not an edit, so the cluster's users override it.
        now = 0 if edits.is_first else engine.space.now
        edits.record(edits.compare(_definitions(self.configured), now))
        self._logins: dict[Client, _Login] = {}
        self._is_stale = False
        self.users = self._guard.users
        self._install(dict(self.configured))
        if engine.config[REQUIREPASS] and not self.is_requirepass_current():
            log.warning("requirepass is unused: the default user's rules give it other passwords")

    def is_requirepass_current(self) -> bool:
        password, default = encoded(self.engine.config[REQUIREPASS]), self.users[DEFAULT_USER]
        return password_hash(password) in default.password_hashes

    def mark_stale(self) -> None:
        """The users may be out of date, so no login is refused or final until `mark_current`."""
        self._is_stale = True

    def mark_current(self) -> None:
        self._is_stale = False

    def check_current(self) -> None:
        """Call before refusing a login. Raises LOADING if the log or the map may yet allow it."""
        if self._may_be_stale():
            raise LOADING.again()

    def act_as(self, client: Client, name: bytes, digest: bytes) -> None:
        """Switch a proxy's connection to a user who has logged in at some node. The password hash
        is checked only until the nodes share their users through the map."""
        user = self.users.get(text(name))
        is_known_here = user is not None and user.enabled and _accepts_password(user, text(digest))
        if user is None or not (self._cluster.users or is_known_here):
            self.check_current()
            raise CommandError(WRONG_PASSWORD)
        client.user = user.name
        _set_authenticated(client, True)

    def log_in(self, client: Client, name: bytes, password: bytes) -> None:
        user, digest = self.users.get(text(name)), password_hash(password)
        if user is None or not _accepts_password(user, digest) or not user.enabled:
            self.check_current()
            context = "toplevel" if client.may_block else "multi"
            self._denials.record(client, "auth", context, "AUTH", text(name))
            raise CommandError(WRONG_PASSWORD)
        client.user = user.name
        self._note_login(client, digest)
        _set_authenticated(client, True)

    def change(self, users: dict[str, User | None]) -> None:
        """Outside a cluster: set users, or with None delete them, and log that."""
        space = self.engine.space
        for name, user in users.items():
            when = max(space.now, self._edits[name].when + 1)
            self._changes[name] = when, user
            if space.is_primary:
                space.effect_buffer.add(0, _effect(name, when, user))
        if (client := self.engine.dispatcher.current) is not None:
            client.saw_data = True
        self._install(users)

    def replay(self, effect: list[bytes]) -> None:
        """Apply what `change` logged, unless the user's configuration was edited since."""
        name, *rules, when = map(text, effect[2:])
        if int(when) > self._edits[name].when and not self._cluster.users:
            user = build_user(name, rules) if rules else None
            self._changes[name] = int(when), user
            self._install({name: user})
            if user is not None:
                self._recheck_late_logins(user, int(when))

    def as_entries(self) -> dict[bytes, UserEntry]:
        return {
            encoded(name): UserEntry(stored_rules(user), edit=self._edits[name].id)
            for name, user in self.users.items()
        }

    def adopt(self, config: ClusterConfig, log_out: Callable[[Client], None]) -> None:
        """Install the cluster's users. `log_out` ends a connection that they no longer allow."""
        old, self._cluster = self._cluster, config
        if not config.users:
            return
        self._changes = {}
        edited = self.newer_edits()
        users: dict[str, User | None] = {}
        for name in {*self.users, *map(text, config.users), *edited}:
            entry = config.users.get(encoded(name))
            if name in edited:
                users[name] = self.configured.get(name)
            elif stored_rules(self.users.get(name)) != (entry.rules if entry else ()):
                users[name] = user_of(encoded(name), entry)
        for client in list(self.engine.clients.values()):
            if client.user not in edited and not is_same_user(old, config, client.user):
                log_out(client)
        self._install(users, log_out)
        for user in users.values():
            if user is not None:
                self._recheck_late_logins(user, config.outdated_at(old))

    def newer_edits(self) -> dict[str, Edit]:
        """The users whose local configuration is newer than the map's entry."""
        edits = {}
        for name in self._edits.names():
            edit, entry = self._edits[name], self._entry(name)
            is_applied = entry.edit == edit.id or entry.configured == (edit.digest or REMOVED)
            if edit.id and not is_applied and edit.when > changed_at(self._cluster, name):
                edits[name] = edit
        return edits

    def unrecorded(self, users: dict[str, User]) -> dict[str, str]:
        """What the map must learn of a file that defines just these users."""
        if not self._cluster.users:
            return {}
        digests = dict.fromkeys(map(text, self._cluster.users), "")
        digests |= {name: REMOVED for name in self._edits.names() if self._edits[name].digest}
        digests |= {name: digest_of(each) for name, each in _definitions(users).items()}
        return {
            name: digest
            for name, digest in digests.items()
            if digest != (entry := self._entry(name)).configured and (digest or not entry.rules)
        }

    def _users_in_file(self) -> dict[str, User]:
        """As the next start will read them. Raises ConfigError."""
        return configured_users(
            self.engine.config, self._stated_password, self._stated_all_channels
        )

    def after_edits(self, now: int) -> int:
        """A time for a command that is later than every edit, even if the clock was set back."""
        return max([now, *(self._edits[name].when + 1 for name in self._edits.names())])

    def read_file(self) -> tuple[dict[str, User | None], dict[str, Edit], dict[str, str]]:
        """The changes that make the users those of the ACL file; its edits, which count once they
        are given to `note_loaded`; and what is `unrecorded` of it. Raises ConfigError."""
        config, stated = self.engine.config, self._users_in_file()
        # The command that loads the file takes precedence over these edits.
        edits = self._edits_to(stated)
        current = self.users[DEFAULT_USER] if self._cluster.users else None
        users = configured_users(config, config[REQUIREPASS], opens_channels(config), current)
        return (
            {name: users.get(name) for name in self.users | users},
            edits,
            self.unrecorded(stated),
        )

    def note_loaded(self, edits: dict[str, Edit]) -> None:
        self._edits.record(edits)

    def prepare_rewrite(self) -> None:
        """Bring the `user` lines up to date, unless the users belong in an ACL file."""
        config = self.engine.config
        if acl_path(config) is not None:
            return
        names = set(self.users)
        if rules_of(self.users[DEFAULT_USER]) == rules_of(plain_default_user(config)):
            names.discard(DEFAULT_USER)
        config[USER] = [[name, *rules_of(self.users[name])] for name in sorted(names)]

    def note_saved(self) -> None:
        """Record the saved file, so that the next start does not mistake it for an edit that
        overrides later commands. Raises ConfigError."""
        self._edits.record(self._file_edits())

    def note_rewritten(self, start: Config) -> None:
        """Like `note_saved`, for CONFIG REWRITE. `start` has what the next start will read."""
        pending = self._file_edits() if acl_path(start) else {}
        is_new = start[REQUIREPASS] != self._stated_password
        self._stated_password, self._stated_all_channels = start[REQUIREPASS], opens_channels(start)
        # Edits of the ACL file that have yet to be loaded are not this rewrite's doing.
        self._edits.record(
            {
                name: edit
                for name, edit in self._file_edits().items()
                if name not in pending or (is_new and name == DEFAULT_USER)
            }
        )

    def saved_state(self) -> list[list[bytes]]:
        return [_effect(name, when, user) for name, (when, user) in self._changes.items()]

    def clear_state(self) -> None:
        # The users stay: going back to the configured ones would reopen the node while it loads.
        self._changes = {}

    def client_opened(self, client: Client) -> None:
        self.client_reset(client)
        if not is_local(client) and client.authenticated and self.engine.config[PROTECTED_MODE]:
            self.engine.dispatcher.stats.rejected_connections += 1
            client.reply.error(PROTECTED)
            client.close_after_reply()

    def client_reset(self, client: Client) -> None:
        client.user = DEFAULT_USER
        self._logins.pop(client, None)
        if self._may_be_stale() and not client.gone:
            self._note_login(client, "")
        _set_authenticated(client, self._is_open())

    def _entry(self, name: str) -> UserEntry:
        return self._cluster.users.get(encoded(name), UserEntry(()))

    def _may_be_stale(self) -> bool:
        return self._is_stale or (self.engine.space.replaying and not self._cluster.users)

    def _note_login(self, client: Client, digest: str) -> None:
        self._logins[client] = _Login(self.engine.space.now, digest, self._may_be_stale())

    def _file_edits(self) -> dict[str, Edit]:
        return self._edits_to(self._users_in_file())

    def _edits_to(self, users: dict[str, User]) -> dict[str, Edit]:
        """The changes in the configuration files, as edits that the cluster's users override."""
        when = 0 if self._cluster.users else self.engine.space.now
        return self._edits.compare(_definitions(users), when)

    def _is_open(self) -> bool:
        default = self.users[DEFAULT_USER]
        return default.enabled and not default.needs_password

    def _install(
        self, users: dict[str, User | None], log_out: Callable[[Client], None] = disconnect
    ) -> None:
        for name, user in users.items():
            if user is None:
                self.users.pop(name, None)
            else:
                self.users[name] = user
        for client in list(self.engine.clients.values()):
            if client.user in users:
                self._recheck(client, log_out)
        unrestricted = all(user.is_unrestricted for user in self.users.values())
        if self._is_open() and unrestricted and not self._guard.disabled:
            self.engine.dispatcher.remove_guard(self._guard)
        else:
            self.engine.dispatcher.add_guard(self._guard, ACCESS)

    def _recheck(self, client: Client, log_out: Callable[[Client], None]) -> None:
        """After a change to the client's user."""
        user = self.users.get(client.user)
        if not client.authenticated:
            _set_authenticated(client, self._is_open())
        elif user is None or not may_stay_subscribed(self._broker, client, user):
            log_out(client)

    def _recheck_late_logins(self, user: User, changed_at: int) -> None:
        """Recheck the clients that logged in after a change, but before this node learned of it."""
        for client in list(self.engine.clients.values()):
            since, digest, is_provisional = self._logins.get(client, _Login(client.created_at))
            is_after = since > changed_at or (is_provisional and self._may_be_stale())
            is_late = client.authenticated and client.user == user.name and is_after
            # A proxy's connection has no login of its own.
            if not is_late or client.proxied or (user.enabled and _accepts_password(user, digest)):
                continue
            if digest or self._limits.is_subscriber_or_monitor(client):
                disconnect(client)
            else:
                _set_authenticated(client, False)


def may_stay_subscribed(broker: Broker, client: Client, user: User) -> bool:
    return not client.subscriptions or all(
        any(selector.allows_channel(name, kind == PATTERN) for selector in user.selectors)
        for kind, topics in enumerate(broker.topics)
        for name in topics.names_of(client)
    )


def _definitions(users: dict[str, User]) -> dict[str, str]:
    return {name: " ".join(rules_of(user)) for name, user in users.items()}


def _accepts_password(user: User, digest: str) -> bool:
    matches = [
        hmac.compare_digest(encoded(digest), known.encode()) for known in user.password_hashes
    ]
    return any(matches) or not user.needs_password


def _set_authenticated(client: Client, authenticated: bool) -> None:
    client.authenticated = authenticated
    client.parser.is_unauthenticated = not authenticated


def _effect(name: str, when: int, user: User | None) -> list[bytes]:
    """The command as it replays: the user's whole definition, and then the time."""
    words = ["DELUSER", name] if user is None else ["SETUSER", name, *rules_of(user)]
    return [b"ACL", *map(encoded, words), b"%d" % when]
