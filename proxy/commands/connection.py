"""Logging in, and the rest of a connection's own state. Nodes check every password."""

from slotwise.cluster.config import ClusterConfig
from slotwise.node.access.entries import accepts_login, is_same_user
from slotwise.node.access.rules import password_hash
from slotwise.node.access.settings import DEFAULT_USER, PROTECTED_MODE
from slotwise.node.access.users import PROTECTED, WRONG_PASSWORD
from slotwise.node.clients.drain import disconnect
from slotwise.node.clients.inspection import is_blocked, is_local
from slotwise.node.clients.limits import ClientLimits
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Service
from slotwise.node.wire.errors import (
    CommandError,
    encoded,
    text,
)
from slotwise.proxy.multistep import (
    MULTISTEP_HANDLERS,
    OK,
    MultistepCommand,
    Refused,
    Steps,
    ask,
    check_permission,
    checked,
    cluster_request,
    current_command,
    error_reply,
    here,
    multistep,
    permitted_here,
)
from slotwise.proxy.request import ANY_SHARD, LOGIN
from slotwise.proxy.services import proxy_of
from slotwise.proxy.session import OPEN_LOGIN, Session

# A node takes no more from a connection that has not logged in.
_LONGEST_CREDENTIAL = 16384
_DEFAULT = encoded(DEFAULT_USER)
# How long the proxy's map may take to catch up with a node's.
_DISPUTE_MILLISECONDS = 1000

MULTISTEP_HANDLERS.update(
    dict.fromkeys(
        [
            *("select", "client|no-touch"),
            *("client|id", "client|setname", "client|getname", "client|setinfo", "client|info"),
            *(
                "client|list",
                "client|no-evict",
                "client|pause",
                "client|unpause",
                "client|getredir",
                "client|trackinginfo",
            ),
            *("command", "command|info", "command|count", "command|list", "command|docs"),
            *("command|getkeys", "command|getkeysandflags"),
        ],
        permitted_here,
    )
)


class Logins(Service):
    """A node that judged a login may have been out of date, so the map's users check it again."""

    def __init__(self, engine: Engine, limits: ClientLimits) -> None:
        super().__init__(engine)
        # Clients that await the reply to a change of users, which may delete their own user.
        self.changing: set[Session] = set()
        self._limits = limits
        self._config = ClusterConfig()
        self._times: dict[Client, int] = {}
        # Those whose logins the map's users would have refused. The map may be what is behind.
        self._disputed: set[Session] = set()

    def note(self, session: Session) -> None:
        """After a node has accepted its login."""
        self._times[session] = self.engine.space.now
        if not accepts_login(self._config, *session.login):
            self._disputed.add(session)

    def follow(self, config: ClusterConfig) -> None:
        """Logs out deleted users, and those who came in by a password after its withdrawal."""
        old, self._config = self._config, config
        self._disputed -= {s for s in self._disputed if accepts_login(config, *s.login)}
        if config.version == old.version:
            return
        outdated_at = config.outdated_at(old)
        for client in list(self.engine.clients.values()):
            if client.authenticated and not is_same_user(old, config, client.user):
                if client in self.changing:
                    client.authenticated = False
                else:
                    self._log_out(client)
            elif isinstance(client, Session) and self._times.get(client, 0) > outdated_at:
                self._check_again(client)

    def tick(self) -> None:
        for session in list(self._disputed):
            if self.engine.space.now - self._times[session] >= _DISPUTE_MILLISECONDS:
                self._disputed.discard(session)
                self._check_again(session)

    def _check_again(self, session: Session) -> None:
        if not session.authenticated or accepts_login(self._config, *session.login):
            return
        # One that gave no password may be about to. One that is waiting may have made the change.
        may_stay = session.login == OPEN_LOGIN or isinstance(session.wait, MultistepCommand)
        if may_stay and not (is_blocked(session) or self._limits.is_subscriber_or_monitor(session)):
            session.authenticated = False
        else:
            self._log_out(session)

    def _log_out(self, client: Client) -> None:
        # While a drain waits for its replies, a listener would go on hearing what it may not.
        if client.has_open_requests() and self._limits.is_subscriber_or_monitor(client):
            client.kill()
        else:
            disconnect(client)

    def describe_client(self, client: Client, fields: dict[str, object]) -> None:
        if not is_blocked(client):
            fields["flags"] = str(fields["flags"]).replace("b", "")

    def client_reset(self, client: Client) -> None:
        if not isinstance(client, Session):
            return
        self._times.pop(client, None)
        self._disputed.discard(client)
        if client.watching is not None:
            client.watching.close()
            client.watching = None


def greet(session: Session) -> Steps[bytes]:
    """Before a new client's first request, find out whether it must log in."""
    try:
        yield from _become_default_user(session)
        if session.authenticated and session.engine.config[PROTECTED_MODE]:
            _require_local(session)
    except (CommandError, Refused) as error:
        session.close_after_reply()
        return error_reply(session, error)
    return b""


@multistep("acl|setuser", "acl|deluser", "acl|load")
def change_users(session: Session, args: list[bytes]) -> Steps[bytes]:
    """Any node makes the change for the whole cluster."""
    request = cluster_request(session, args)
    changing = proxy_of(session).logins.changing
    changing.add(session)
    try:
        reply = yield from ask(request)
    finally:
        changing.discard(session)
    if not session.authenticated:
        session.close_after_reply()
    return reply


@multistep("auth")
def auth(session: Session, args: list[bytes]) -> Steps[bytes]:
    if len(args) > 3:
        return here(session, args)
    yield from _log_in(session, args[1:])
    return OK


@multistep("hello")
def hello(session: Session, args: list[bytes]) -> Steps[bytes]:
    plain, credentials = _without_credentials(args)
    if credentials and args[1] in (b"2", b"3"):
        yield from _log_in(session, credentials)
    reply = here(session, plain)
    if session.is_cluster_aware:
        reply = reply.replace(b"$10\r\nstandalone", b"$7\r\ncluster")
        return reply.replace(b"$6\r\nmaster", b"$7\r\nreplica")
    return reply


@multistep("reset")
def reset(session: Session, args: list[bytes]) -> Steps[bytes]:
    current_command(session).is_shown = True
    reply = here(session, args)
    return (yield from greet(session)) or reply


@multistep("client|kill")
def kill(session: Session, args: list[bytes]) -> Steps[bytes]:
    yield from check_permission(session, args)
    # The node's handler would look for a user that has no client among users of its own.
    users = {encoded(client.user) for client in session.engine.clients.values()}
    filters = zip(args[2::2], args[3::2], strict=False)
    if any(name.lower() == b"user" and value not in users for name, value in filters):
        return b":0\r\n"
    return here(session, args)


def _become_default_user(session: Session) -> Steps[None]:
    _set_user(session, OPEN_LOGIN, False)
    reply = yield from _try_at_node(session, [b"HELLO"])
    if not reply.startswith(b"-NOAUTH"):
        checked(reply)
        _set_user(session, OPEN_LOGIN, True)


def _log_in(session: Session, credentials: list[bytes]) -> Steps[None]:
    if max(map(len, credentials)) > _LONGEST_CREDENTIAL:
        raise CommandError(WRONG_PASSWORD)
    checked((yield from _try_at_node(session, [b"AUTH", *credentials])))
    name, password = [_DEFAULT, *credentials][-2:]
    _set_user(session, [name, password_hash(password).encode()], True)


def _try_at_node(session: Session, args: list[bytes]) -> Steps[bytes]:
    request = session.request(args, ANY_SHARD)
    request.form, request.needs_leader = LOGIN, False
    try:
        return (yield from ask(request))
    finally:
        if request.via is not None:
            request.via.close()


def _set_user(session: Session, login: list[bytes], is_authenticated: bool) -> None:
    session.user = text(login[0])
    session.authenticated = is_authenticated
    session.parser.is_unauthenticated = not is_authenticated
    session.login = login
    session.version += 1
    if is_authenticated and not session.gone:
        proxy_of(session).logins.note(session)


def _require_local(session: Session) -> None:
    if not is_local(session):
        raise CommandError(PROTECTED)


def _without_credentials(args: list[bytes]) -> tuple[list[bytes], list[bytes]]:
    plain, rest = args[:2], args[2:]
    credentials: list[bytes] = []
    while rest:
        if rest[0].lower() == b"auth" and len(rest) >= 3:
            credentials, rest = rest[1:3], rest[3:]
        else:
            plain, rest = plain + rest[:2], rest[2:]
    return plain, credentials
