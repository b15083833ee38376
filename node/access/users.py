"""An engine's users: those of the configuration, overlaid by what ACL commands have changed."""

import logging
from math import inf

from node.access.denials import Denials
from node.access.edits import Edits
from node.access.guard import AccessGuard
from node.access.permissions import User
from node.access.rules import build_user, password_hash, rules_of
from node.access.settings import (
    DEFAULT_USER,
    PROTECTED_MODE,
    REQUIREPASS,
    USER,
    acl_path,
    configured_users,
    disabled_commands,
    plain_default_user,
    with_password,
)
from node.commands.server.client_facts import disconnect, is_local
from node.commands.server.limits import ClientLimits
from node.engine.client import Client
from node.engine.engine import Engine
from node.engine.seams import ACCESS, STANDING_PARTS, Part
from node.pubsub.broker import PATTERN, Broker
from node.storage.barrier import LOADING
from node.storage.disk import Disk
from node.wire.errors import CommandError, encoded, text

log = logging.getLogger(__name__)

WRONG_PASSWORD = "WRONGPASS invalid username-password pair or user is disabled."
PROTECTED = (
    "DENIED Slotwise is running in protected mode: the default user has no password, so only"
    " clients on this machine are served. Set requirepass, or set protected-mode to no if the"
    " network is trusted."
)


class Access(Part):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._denials = engine.part(Denials)
        self._guard = AccessGuard(self._denials.explain)
        self._guard.disabled = disabled_commands(engine.config)
        self._configured = configured_users(engine.config)
        # By name: when a command last changed the user, and the result; None if it was deleted.
        self._changes: dict[str, tuple[int, User | None]] = {}
        self._edits = Edits()
        # When each client last gave a password, and its hash.
        self._logins: dict[Client, tuple[float, str]] = {}
        self.users = self._guard.users
        self._install(dict(self._configured))
        self._started = False
        engine.config.watch(REQUIREPASS, self._set_default_password)
        self._started = True
        password = encoded(engine.config[REQUIREPASS])
        if password and not _takes(self.users[DEFAULT_USER], password_hash(password)):
            log.warning("requirepass is unused: the default user's rules give it other passwords")

    def attach(self, disk: Disk) -> None:
        """Notice edits to the configuration since the last start. Call before loading data."""
        self._edits = Edits(disk)
        self._edits.observe(self._configured, self.engine.space.now)

    def check_settled(self) -> None:
        """Before a login is refused: the log that is loading may yet allow it."""
        if self.engine.space.replaying:
            raise CommandError(LOADING)

    def log_in(self, client: Client, name: bytes, password: bytes) -> None:
        user, digest = self.users.get(text(name)), password_hash(password)
        if user is None or not _takes(user, digest) or not user.enabled:
            self.check_settled()
            context = "toplevel" if client.may_block else "multi"
            self._denials.record(client, "auth", context, "AUTH", text(name))
            raise CommandError(WRONG_PASSWORD)
        client.user = user.name
        self._logins[client] = self._login_time(), digest
        _set_authenticated(client, True)

    def change(self, users: dict[str, User | None]) -> None:
        """Set users, or with None delete them, and log that. A replica's changes are its own."""
        space = self.engine.space
        for name, user in users.items():
            when = max(space.now, self._edits.last_edit(name) + 1)
            self._changes[name] = when, user
            if space.is_primary:
                space.journal.add(0, _effect(name, when, user))
        if (client := self.engine.dispatcher.current) is not None:
            client.saw_data = True
        self._install(users)

    def replay(self, effect: list[bytes]) -> None:
        """Apply what `change` logged, unless the user's configuration was edited since."""
        name, *rules, when = map(text, effect[2:])
        if int(when) > self._edits.last_edit(name):
            user = build_user(name, rules) if rules else None
            self._changes[name] = int(when), user
            self._install({name: user})
            if user is not None:
                self._undo_late_logins(user, int(when))

    def reload(self) -> None:
        """Make the users those of the ACL file. Raises ConfigError or OSError."""
        users = configured_users(self.engine.config)
        self._edits.observe(users, self.engine.space.now)
        self.change({name: users.get(name) for name in self.users | users})

    def prepare_rewrite(self) -> None:
        """Bring the `user` lines up to date, unless the users belong in an ACL file."""
        config = self.engine.config
        if acl_path(config) is not None:
            return
        names = self._changes.keys() | {words[0] for words in config[USER]}
        if rules_of(self.users[DEFAULT_USER]) == rules_of(plain_default_user(config)):
            names.discard(DEFAULT_USER)
        config[USER] = [
            [name, *rules_of(self.users[name])] for name in sorted(names & {*self.users})
        ]

    def note_saved(self) -> None:
        """The next start must not take what was just written for an edit that overrides later
        commands. Raises ConfigError or OSError."""
        self._edits.observe(configured_users(self.engine.config), self.engine.space.now)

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
        if self.engine.space.replaying and not client.gone:
            self._logins[client] = self._login_time(), ""
        _set_authenticated(client, self._is_open())

    def _login_time(self) -> float:
        """During a load it is after every change in the log, even if the clock was set back."""
        space = self.engine.space
        return inf if space.replaying else float(space.now)

    def _is_open(self) -> bool:
        default = self.users[DEFAULT_USER]
        return default.enabled and not default.needs_password

    def _set_default_password(self, password: str) -> None:
        if self._started:
            self.change({DEFAULT_USER: with_password(rules_of(self.users[DEFAULT_USER]), password)})

    def _install(self, users: dict[str, User | None]) -> None:
        for name, user in users.items():
            if user is None:
                self.users.pop(name, None)
            else:
                self.users[name] = user
        for client in list(self.engine.clients.values()):
            if client.user in users:
                self._review(client)
        unrestricted = all(user.is_unrestricted for user in self.users.values())
        if self._is_open() and unrestricted and not self._guard.disabled:
            self.engine.dispatcher.remove_guard(self._guard)
        else:
            self.engine.dispatcher.add_guard(self._guard, ACCESS)

    def _review(self, client: Client) -> None:
        """After a change to the client's user."""
        user = self.users.get(client.user)
        if not client.authenticated:
            _set_authenticated(client, self._is_open())
        elif user is None or not self._may_stay_subscribed(client, user):
            disconnect(client)

    def _undo_late_logins(self, user: User, changed_at: int) -> None:
        """Clients that got in after a change, but before this node knew of it, are judged again."""
        for client in list(self.engine.clients.values()):
            since, digest = self._logins.get(client, (client.created_at, ""))
            is_late = client.authenticated and client.user == user.name and since > changed_at
            if not is_late or (user.enabled and _takes(user, digest)):
                continue
            if digest or self.engine.part(ClientLimits).listens(client):
                disconnect(client)
            else:
                _set_authenticated(client, False)

    def _may_stay_subscribed(self, client: Client, user: User) -> bool:
        return not client.subscriptions or all(
            any(selector.allows_channel(name, kind == PATTERN) for selector in user.selectors)
            for kind, topics in enumerate(self.engine.part(Broker).topics)
            for name in topics.names_of(client)
        )


STANDING_PARTS.append(Access)


def _takes(user: User, digest: str) -> bool:
    import hmac

    matches = [hmac.compare_digest(digest, known) for known in user.password_hashes]
    return any(matches) or not user.needs_password


def _set_authenticated(client: Client, authenticated: bool) -> None:
    client.authenticated = authenticated
    client.parser.guest = not authenticated


def _effect(name: str, when: int, user: User | None) -> list[bytes]:
    """The command as it replays: the user's whole definition, and then the time."""
    words = ["DELUSER", name] if user is None else ["SETUSER", name, *rules_of(user)]
    return [b"ACL", *map(encoded, words), b"%d" % when]
