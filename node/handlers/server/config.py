"""CONFIG."""

import logging
from collections.abc import Callable
from typing import Any

from slotwise.node.access.rules import rules_of
from slotwise.node.access.settings import DEFAULT_USER, REQUIREPASS, USER, with_password
from slotwise.node.access.updates import Update
from slotwise.node.commands.arguments import syntax_error
from slotwise.node.commands.table import Command, Family
from slotwise.node.config.general import CLUSTER_ENABLED
from slotwise.node.config.rewrite import rewrite
from slotwise.node.config.settings import (
    SETTINGS,
    UNSUPPORTED,
    Config,
    ConfigError,
    Setting,
    find_setting,
)
from slotwise.node.config.unsupported import UNUSED_NOTE, UnsupportedSetting
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import common_of, node_of
from slotwise.node.handlers.server.acl import as_change_of_users
from slotwise.node.handlers.server.help import declare_help
from slotwise.node.store.glob import glob_matches
from slotwise.node.wire.errors import (
    CommandError,
    encoded,
    text,
)

log = logging.getLogger(__name__)

family = Family("server")
family.container("config", summary="Read and change settings.")
declare_help(family, "config")

_ADMIN = "admin noscript loading stale"
_EVERY_NODE = f"{_ADMIN} request_policy:all_nodes response_policy:all_succeeded"


def _as_requested(client: Client, command: Command, args: list[bytes]) -> Command:
    sets_password = b"requirepass" in map(bytes.lower, args[2::2])
    return as_change_of_users(client, command, args) if sets_password else command


@family.command(
    "config|get pattern ...", -3, _ADMIN, summary="The settings whose names match a pattern."
)
def get(client: Client, args: list[bytes]) -> None:
    known = {name: each for name, each in (UNSUPPORTED | SETTINGS).items() if _is_listed(each)}
    found: dict[str, tuple[str, Setting[Any]]] = {}
    for arg in args[2:]:
        pattern = arg.lower()
        for name in [name for name in known if glob_matches(pattern, encoded(name))]:
            found.setdefault(name, (text(arg) if text(pattern) == name else name, known[name]))
    client.reply.value({name: _shown(client, each) for name, each in found.values()})


@family.command(
    "config|set <setting value> ...",
    -4,
    _EVERY_NODE,
    summary="Change settings: all, or none.",
    refine=_as_requested,
)
def set_(client: Client, args: list[bytes]) -> None:
    values = parse_values(client.engine.config, args[2:])
    set_values(client, args, values, Update(), client.reply.ok)


def parse_values(config: Config, words: list[bytes]) -> dict[Setting[Any], object]:
    if len(words) % 2:
        raise syntax_error()
    values: dict[Setting[Any], object] = {}
    for name, value in zip(map(text, words[::2]), map(text, words[1::2]), strict=True):
        setting = _changeable(name)
        if setting in values:
            raise _failure(name, "duplicate parameter")
        try:
            values[setting] = setting.kind.update(config[setting], value)
        except ValueError as error:
            raise _failure(name, str(error)) from None
    return values


def set_values(
    client: Client,
    args: list[bytes],
    values: dict[Setting[Any], object],
    update: Update,
    reply: Callable[[], None],
) -> None:
    """Values that `update` does not send to every node are set locally, except a password."""
    engine = client.engine

    def done() -> None:
        for setting, value in values.items():
            if setting.name not in update.node_settings:
                engine.config.choose(setting, value)
        if unused := [
            setting.name for setting in values if isinstance(setting, UnsupportedSetting)
        ]:
            log.warning(UNUSED_NOTE + ", ".join(unused))
        reply()

    if REQUIREPASS in values:
        rules = rules_of(node_of(client).access.users[DEFAULT_USER])
        update.users[DEFAULT_USER] = with_password(rules, str(values[REQUIREPASS]))
    if update == Update():
        done()
    else:
        node_of(client).updates.submit(client, args, update, done)


@family.command("config|resetstat", 2, _EVERY_NODE, summary="Set INFO's counters back to zero.")
def resetstat(client: Client, args: list[bytes]) -> None:
    for service in client.engine.services:
        service.reset_stats()
    client.reply.ok()


@family.command(
    "config|rewrite", 2, _EVERY_NODE, summary="Write the settings to the configuration file."
)
def rewrite_(client: Client, args: list[bytes]) -> None:
    config, access = client.engine.config, node_of(client).access
    if config.path is None:
        raise CommandError("ERR The server is running without a config file")
    try:
        access.prepare_rewrite()
        config.choose(USER, config[USER])
        rewrite(config, config.path)
        start = config.read_again()
        access.note_rewritten(start)
        common_of(client).overlay.note_start(start, client.engine.space.now)
    except (ConfigError, OSError) as error:
        raise CommandError(f"ERR Rewriting config file: {error}") from None
    client.reply.ok()


def _shown(client: Client, setting: Setting[Any]) -> str:
    config = client.engine.config
    # Only the password's hash is shared, so this node's text of it may be out of date.
    is_shared_password = setting is REQUIREPASS and config[CLUSTER_ENABLED]
    if is_shared_password and not node_of(client).access.is_requirepass_current():
        return ""
    return setting.kind.show(config[setting])


def _is_listed(setting: Setting[Any]) -> bool:
    """CONFIG GET hides secrets that can only be set at start-up, such as the cluster's."""
    return setting.mutable or not setting.secret


def _changeable(name: str) -> Setting[Any]:
    setting = find_setting(name)
    if setting is None or not _is_listed(setting):
        raise CommandError(f"ERR Unknown option or number of arguments for CONFIG SET - '{name}'")
    if not setting.mutable:
        raise _failure(name, "can't set immutable config")
    return setting


def _failure(name: str, reason: str) -> CommandError:
    return CommandError(f"ERR CONFIG SET failed (possibly related to argument '{name}') - {reason}")
