"""CLIENT, and its subcommands about the caller's own connection."""

import re

from slotwise.node.commands.arguments import syntax_error
from slotwise.node.commands.routing import ViaProxy
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import common_of
from slotwise.node.handlers.server.help import declare_help
from slotwise.node.wire.errors import CommandError, text

family = Family("connection")
family.container("client", summary="Inspect and control connections.")
declare_help(family, "client")

OWN = "noscript loading stale"
OTHERS = f"admin {OWN}"
_EVERY_NODE = f"{OWN} request_policy:all_nodes response_policy:all_succeeded"
_PLAIN = re.compile(rb"[!-~]*")


def checked_name(name: bytes, what: str = "Client names") -> bytes:
    """CLIENT LIST is split at spaces and line ends, so names may hold neither."""
    if not _PLAIN.fullmatch(name):
        raise CommandError(f"ERR {what} cannot contain spaces, newlines or special characters.")
    return name


def as_switch(arg: bytes) -> bool:
    if arg.lower() not in (b"on", b"off"):
        raise syntax_error()
    return arg.lower() == b"on"


@family.command("client|id", 2, OWN, summary="The connection's number.")
def client_id(client: Client, args: list[bytes]) -> None:
    client.reply.integer(client.id)


@family.command("client|setname name", 3, _EVERY_NODE, summary="Name the connection.")
def setname(client: Client, args: list[bytes]) -> None:
    client.name = checked_name(args[2])
    client.reply.ok()


@family.command("client|getname", 2, OWN, summary="The connection's name.")
def getname(client: Client, args: list[bytes]) -> None:
    client.reply.bulk_or_null(client.name or None)


@family.command(
    "client|setinfo <LIB-NAME name | LIB-VER version>",
    4,
    _EVERY_NODE,
    summary="Record which client library the connection uses.",
)
def setinfo(client: Client, args: list[bytes]) -> None:
    attribute = args[2].lower()
    if attribute == b"lib-name":
        client.library_name = checked_name(args[3], text(args[2]))
    elif attribute == b"lib-ver":
        client.library_version = checked_name(args[3], text(args[2]))
    else:
        raise CommandError(f"ERR Unrecognized option '{text(args[2])}'")
    client.reply.ok()


@family.command(
    "client|reply <ON | OFF | SKIP>",
    3,
    OWN,
    summary="Turn replies on or off, or skip the next.",
    via_proxy=ViaProxy.LOCAL,
)
def reply(client: Client, args: list[bytes]) -> None:
    mode = args[2].lower()
    if mode == b"on":
        client.muted = 0
        client.reply.ok()
    elif mode == b"off":
        client.muted = -1
    elif mode != b"skip":
        raise syntax_error()
    elif client.muted >= 0:
        # The engine decrements `muted` after a request that began muted. Compensate for that.
        client.muted = 2 if client.muted else 1


@family.command(
    "client|no-touch <ON | OFF>",
    3,
    OWN,
    summary="Keep this connection's reads from counting as use of a key.",
)
def no_touch(client: Client, args: list[bytes]) -> None:
    client.touches_keys = not as_switch(args[2])
    client.reply.ok()


@family.command(
    "client|no-evict <ON | OFF>",
    3,
    OTHERS,
    summary="Exempt this connection from maxmemory-clients.",
)
def no_evict(client: Client, args: list[bytes]) -> None:
    no_evict = common_of(client).limits.no_evict
    (no_evict.add if as_switch(args[2]) else no_evict.discard)(client)
    client.reply.ok()
