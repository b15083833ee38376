"""HELLO, QUIT and RESET."""

from slotwise.node.commands.arguments import as_int
from slotwise.node.commands.routing import ViaProxy
from slotwise.node.commands.table import Family
from slotwise.node.config.general import CLUSTER_ENABLED
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import common_of, node_of
from slotwise.node.handlers.server.client import checked_name
from slotwise.node.monitoring.info import REDIS_VERSION
from slotwise.node.wire.errors import CommandError, text

family = Family("connection")

_ANY_TIME = "noscript loading stale fast no_auth allow_busy"
_LOG_IN_FIRST = (
    "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO"
    " <proto> AUTH <user> <pass> option can be used to authenticate the client and select the RESP"
    " protocol version at the same time"
)


@family.command(
    "hello [protocol [AUTH username password] [SETNAME name]]",
    -1,
    _ANY_TIME,
    summary="Choose the protocol version, and describe the server.",
)
def hello(client: Client, args: list[bytes]) -> None:
    resp3 = _wants_resp3(args[1]) if len(args) > 1 else client.reply.resp3
    credentials, name = _hello_options(args)
    if credentials:
        node_of(client).access.log_in(client, *credentials)
    if not client.authenticated:
        raise CommandError(_LOG_IN_FIRST)
    if name is not None:
        client.name = name
    client.reply.resp3 = resp3
    client.reply.value(
        {
            "server": "redis",
            "version": REDIS_VERSION,
            "proto": 3 if resp3 else 2,
            "id": client.id,
            "mode": "cluster" if client.engine.config[CLUSTER_ENABLED] else "standalone",
            "role": "master" if client.engine.space.is_primary else "replica",
            "modules": [],
        }
    )


@family.command(
    "quit",
    -1,
    f"{_ANY_TIME} unqueued while_subscribed",
    summary="Close the connection.",
    via_proxy=ViaProxy.LOCAL,
)
def quit_(client: Client, args: list[bytes]) -> None:
    client.reply.ok()
    client.close_after_reply()


@family.command(
    "reset",
    1,
    f"{_ANY_TIME} unqueued while_subscribed",
    summary="Put the connection back as it was when it opened.",
)
def reset(client: Client, args: list[bytes]) -> None:
    client.engine.reset(client)
    common_of(client).limits.classify(client)
    client.db = client.engine.space.databases[0]
    client.name = b""
    client.muted = 0
    client.touches_keys = True
    client.reads_from_replica = False
    client.reply.resp3 = False
    client.reply.status(b"RESET")


def _wants_resp3(arg: bytes) -> bool:
    version = as_int(arg, "ERR Protocol version is not an integer or out of range")
    if version not in (2, 3):
        raise CommandError("NOPROTO unsupported protocol version")
    return version == 3


def _hello_options(args: list[bytes]) -> tuple[list[bytes], bytes | None]:
    """The user name and password, if given, and the connection's name, if given."""
    credentials: list[bytes] = []
    name = None
    position = 2
    while position < len(args):
        option, following = args[position].lower(), args[position + 1 : position + 3]
        if option == b"auth" and len(following) == 2:
            credentials = following
            position += 3
        elif option == b"setname" and following:
            name = checked_name(following[0])
            position += 2
        else:
            raise CommandError(f"ERR Syntax error in HELLO option '{text(args[position])}'")
    return credentials, name
