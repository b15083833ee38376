"""AUTH and ACL."""

import secrets
from functools import partial

from slotwise.node.access.denials import Denial, detail
from slotwise.node.access.permissions import Selector, User
from slotwise.node.access.rules import (
    RuleError,
    build_user,
    channel_rules,
    flags_of,
    is_one_word,
    key_rules,
    rules_of,
)
from slotwise.node.access.settings import DEFAULT_USER, acl_path, opens_channels
from slotwise.node.access.updates import Update
from slotwise.node.commands import table
from slotwise.node.commands.arguments import as_int, syntax_error
from slotwise.node.commands.routing import ViaProxy
from slotwise.node.commands.table import ALL_COMMANDS, CATEGORIES, Command, Family
from slotwise.node.config.general import CLUSTER_ENABLED
from slotwise.node.config.rewrite import replace_text
from slotwise.node.config.settings import ConfigError
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.handlers.server.help import declare_help, subcommand_error
from slotwise.node.wire.errors import CommandError, text

family = Family("server")
family.container("acl", summary="Manage users and their permissions.")
declare_help(family, "acl")

_ANYONE = "noscript loading stale"
_ADMIN = f"admin {_ANYONE}"
_EVERY_NODE = f"{_ADMIN} request_policy:all_nodes response_policy:all_succeeded"
_NO_FILE = (
    "ERR This Redis instance is not configured to use an ACL file. Users are kept without one;"
    " CONFIG REWRITE also writes them to the configuration file."
)
_MOST_PASSWORD_BITS = 4096


def as_change_of_users(client: Client, command: Command, args: list[bytes]) -> Command:
    """A cluster keeps its users in the map, so there the state of the log does not matter."""
    is_logged = not client.engine.config[CLUSTER_ENABLED]
    return command.with_flags(command.flags | table.LOGS_USERS) if is_logged else command


@Family("connection").command(
    "auth [username] password",
    -2,
    "noscript loading stale fast no_auth allow_busy",
    summary="Log in as a user.",
)
def auth(client: Client, args: list[bytes]) -> None:
    access = node_of(client).access
    if len(args) > 3:
        raise syntax_error()
    if len(args) == 2 and not access.users[DEFAULT_USER].needs_password:
        access.check_current()
        raise CommandError(
            "ERR AUTH <password> called without any password configured for the default user."
            " Are you sure your configuration is correct?"
        )
    access.log_in(client, args[1] if len(args) == 3 else DEFAULT_USER.encode(), args[-1])
    client.reply.ok()


@family.command(
    "acl|setuser username [rule ...]",
    -3,
    _EVERY_NODE,
    summary="Create a user, or add to its rules.",
    refine=as_change_of_users,
)
def setuser(client: Client, args: list[bytes]) -> None:
    access = node_of(client).access
    if client.id == 0:
        access.replay(args)
        return
    name, *rules = map(text, args[2:])
    if not name or not is_one_word(name):
        raise CommandError("ERR Usernames can't contain spaces or null characters")
    existing = rules_of(access.users[name]) if name in access.users else []
    try:
        user = build_user(name, existing + rules, opens_channels(client.engine.config))
    except RuleError as error:
        place = f"Error in ACL SETUSER modifier '{error.rule}': " if error.rule else ""
        raise CommandError(f"ERR {place}{error}") from None
    node_of(client).updates.submit(client, args, Update({name: user}), client.reply.ok)


@family.command(
    "acl|deluser username ...",
    -3,
    _EVERY_NODE,
    summary="Delete users and end their connections.",
    refine=as_change_of_users,
)
def deluser(client: Client, args: list[bytes]) -> None:
    access = node_of(client).access
    if client.id == 0:
        access.replay(args)
        return
    names = [name for name in dict.fromkeys(map(text, args[2:])) if name in access.users]
    if DEFAULT_USER in names:
        raise CommandError("ERR The 'default' user cannot be removed")
    done = partial(client.reply.integer, len(names))
    node_of(client).updates.submit(client, args, Update(dict.fromkeys(names)), done)


@family.command(
    "acl|getuser username",
    3,
    _ADMIN,
    summary="A user's flags and permissions.",
    via_proxy=ViaProxy.ANY_SHARD,
)
def getuser(client: Client, args: list[bytes]) -> None:
    user, reply = node_of(client).access.users.get(text(args[2])), client.reply
    if user is None:
        reply.null()
        return
    root, *others = map(_permissions, user.selectors)
    fields = {"passwords": user.password_hashes, **root, "selectors": others}
    reply.map(1 + len(fields))
    reply.value("flags")
    reply.set(len(flags_of(user)))
    for item in (*flags_of(user), *(each for pair in fields.items() for each in pair)):
        reply.value(item)


@family.command(
    "acl|list", 2, _ADMIN, summary="Every user, as a line of rules.", via_proxy=ViaProxy.ANY_SHARD
)
def list_(client: Client, args: list[bytes]) -> None:
    client.reply.value(_lines(node_of(client).access.users))


@family.command(
    "acl|users", 2, _ADMIN, summary="The names of the users.", via_proxy=ViaProxy.ANY_SHARD
)
def users(client: Client, args: list[bytes]) -> None:
    client.reply.value(sorted(node_of(client).access.users))


@family.command(
    "acl|whoami", 2, _ANYONE, summary="The connection's user.", via_proxy=ViaProxy.ANY_SHARD
)
def whoami(client: Client, args: list[bytes]) -> None:
    client.reply.value(client.user)


@family.command(
    "acl|cat [category]",
    -2,
    _ANYONE,
    summary="The categories, or the commands in one.",
    via_proxy=ViaProxy.ANY_SHARD,
)
def cat(client: Client, args: list[bytes]) -> None:
    if len(args) > 3:
        raise subcommand_error(args)
    if len(args) == 2:
        client.reply.value(CATEGORIES)
        return
    category = text(args[2].lower())
    if category not in CATEGORIES:
        raise CommandError(f"ERR Unknown category '{text(args[2][:128])}'")
    client.reply.value([each.name for each in ALL_COMMANDS if category in each.categories])


@family.command(
    "acl|genpass [bits]", -2, _ANYONE, summary="A random password.", via_proxy=ViaProxy.ANY_SHARD
)
def genpass(client: Client, args: list[bytes]) -> None:
    if len(args) > 3:
        raise subcommand_error(args)
    bits = as_int(args[2]) if len(args) == 3 else 256
    if not 0 < bits <= _MOST_PASSWORD_BITS:
        raise CommandError(
            "ERR ACL GENPASS argument must be the number of bits for the output password,"
            f" a positive number up to {_MOST_PASSWORD_BITS}"
        )
    client.reply.value(secrets.token_hex((bits + 7) // 8)[: (bits + 3) // 4])


@family.command(
    "acl|dryrun username command [arg ...]",
    -4,
    _ADMIN,
    summary="Whether a user may send a request, without running it.",
    via_proxy=ViaProxy.ANY_SHARD,
)
def dryrun(client: Client, args: list[bytes]) -> None:
    user, request = node_of(client).access.users.get(text(args[2])), args[3:]
    if user is None:
        raise CommandError(f"ERR User '{text(args[2])}' not found")
    try:
        command = table.lookup(request)
    except CommandError:
        raise CommandError(f"ERR Command '{text(request[0])}' not found") from None
    if not command.takes(len(request)):
        raise table.wrong_arity(command.name)
    refusal = user.refusal(command, request)
    if refusal is None:
        client.reply.ok()
    else:
        client.reply.value(detail(user.name, command, request, refusal))


@family.command(
    "acl|log [<count | RESET>]", -2, _ADMIN, summary="The latest refusals, or forget them."
)
def log(client: Client, args: list[bytes]) -> None:
    entries = node_of(client).denials.entries
    if len(args) > 3:
        raise subcommand_error(args)
    if args[-1].lower() == b"reset":
        entries.clear()
        client.reply.ok()
        return
    count = max(0, as_int(args[2])) if len(args) == 3 else 10
    now = client.engine.space.now
    client.reply.value([_denial_fields(entry, now) for entry in list(entries)[:count]])


@family.command(
    "acl|load",
    2,
    _ADMIN,
    summary="Replace the users with those of the ACL file.",
    refine=as_change_of_users,
)
def load(client: Client, args: list[bytes]) -> None:
    if acl_path(client.engine.config) is None:
        raise CommandError(_NO_FILE)
    access = node_of(client).access
    try:
        users, edits, configured = access.read_file()
    except ConfigError as error:
        raise CommandError(f"ERR {error}. No user was changed.") from None

    def done() -> None:
        try:
            access.note_loaded(edits)
        except ConfigError as error:
            client.reply.error(f"ERR The users were loaded, but {error}")
        else:
            client.reply.ok()

    update = Update(users, {name: edit.id for name, edit in edits.items()}, configured)
    node_of(client).updates.submit(client, args, update, done)


@family.command("acl|save", 2, _EVERY_NODE, summary="Write the users to the ACL file.")
def save(client: Client, args: list[bytes]) -> None:
    access, path = node_of(client).access, acl_path(client.engine.config)
    if path is None:
        raise CommandError(_NO_FILE)
    lines = _lines(access.users)

    def write() -> None:
        try:
            replace_text(path, lines)
            access.note_saved()
        except (ConfigError, OSError) as error:
            client.engine.dispatcher.reply_error(client, f"ERR cannot save the users: {error}")
        else:
            client.reply.ok()

    # The map must know first. Other nodes may read this file, and would take it for an edit.
    if configured := access.unrecorded(access.users):
        node_of(client).updates.submit(client, args, Update(configured=configured), write)
    else:
        write()


def _lines(users: dict[str, User]) -> list[str]:
    return [" ".join(["user", name, *rules_of(users[name])]) for name in sorted(users)]


def _permissions(selector: Selector) -> dict[str, str]:
    return {
        "commands": " ".join(selector.command_rules),
        "keys": " ".join(key_rules(selector)),
        "channels": " ".join(channel_rules(selector)),
    }


def _denial_fields(entry: Denial, now: int) -> dict[str, object]:
    return {
        "count": entry.count,
        **dict(zip(("reason", "context", "object", "username"), entry.facts, strict=True)),
        "age-seconds": (now - entry.updated) / 1000,
        "client-info": entry.client,
        "entry-id": entry.number,
        "timestamp-created": entry.created,
        "timestamp-last-updated": entry.updated,
    }
