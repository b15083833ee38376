"""Parses ACL rules into users, and prints users as rules."""

import hashlib
import re
from collections.abc import Iterator

from slotwise.node.access.permissions import READ, WRITE, Selector, User
from slotwise.node.commands import table
from slotwise.node.commands.table import ALL_COMMANDS, CATEGORIES, Command
from slotwise.node.wire.errors import encoded, text

_HASH = re.compile("[0-9a-f]{64}")
_KEY_RULE = re.compile(r"(?:%([RWrw]+))?~([^\s\0]*)", re.ASCII)
_SEPARATOR = re.compile(r"[\s\0]", re.ASCII)
_KEY_PREFIXES = {READ: "%R~", WRITE: "%W~", READ | WRITE: "~"}
_SHORTHANDS = {"allkeys": "~*", "allchannels": "&*", "allcommands": "+@all", "nocommands": "-@all"}

# Rules that were written for Redis may name these, though they are not commands here.
_ABSENT = {"failover", "module", "pfdebug", "psync"}

_SYNTAX = "Syntax error"
_UNKNOWN = "Unknown command or category name in ACL"


class RuleError(Exception):
    def __init__(self, reason: str, rule: str = "") -> None:
        """`rule` is empty if no single rule is at fault."""
        super().__init__(reason)
        self.rule = rule


def password_hash(password: bytes) -> str:
    return hashlib.sha256(password).hexdigest()


def is_one_word(word: str) -> bool:
    """Whether it has no space or NUL, so that it is one word in ACL LIST."""
    return not _SEPARATOR.search(word)


def build_user(name: str, rules: list[str], open_channels: bool = False) -> User:
    """With `open_channels`, a blank selector allows every channel."""
    user = User(name)
    for rule in _with_whole_selectors(["reset", *rules]):
        try:
            _apply(user, rule, open_channels)
        except RuleError as error:
            raise RuleError(str(error), rule) from None
    root = user.selectors[0]
    user.is_unrestricted = root.all_keys and root.all_channels and all(root.commands)
    return user


def flags_of(user: User) -> list[str]:
    nopass = [] if user.needs_password else ["nopass"]
    return ["on" if user.enabled else "off", *nopass, user.payload_flag]


def rules_of(user: User) -> list[str]:
    """Rules that build the same user, with passwords only as hashes."""
    root, *others = user.selectors
    return [
        *flags_of(user),
        *(f"#{digest}" for digest in user.password_hashes),
        *_selector_rules(root),
        *(f"({' '.join(_selector_rules(selector))})" for selector in others),
    ]


def key_rules(selector: Selector) -> list[str]:
    if selector.all_keys:
        return ["~*"]
    return [_KEY_PREFIXES[granted] + text(pattern) for pattern, granted in selector.keys.items()]


def channel_rules(selector: Selector) -> list[str]:
    return ["&*"] if selector.all_channels else [f"&{text(name)}" for name in selector.channels]


def _selector_rules(selector: Selector) -> list[str]:
    reset = [] if selector.all_channels else ["resetchannels"]
    return [*key_rules(selector), *reset, *channel_rules(selector), *selector.command_rules]


def _with_whole_selectors(rules: list[str]) -> Iterator[str]:
    """A selector in parentheses may come as several words."""
    pieces: list[str] = []
    for rule in rules:
        if not pieces and not rule.startswith("("):
            yield rule
            continue
        pieces.append(rule)
        if rule.endswith(")"):
            yield " ".join(pieces)
            pieces = []
    if pieces:
        raise RuleError(f"Unmatched parenthesis in acl selector starting at '{pieces[0]}'.")


def _apply(user: User, rule: str, open_channels: bool) -> None:
    match rule.lower():
        case "":
            pass
        case "on" | "off" as switch:
            user.enabled = switch == "on"
        case "nopass" | "resetpass" as word:
            user.needs_password = word == "resetpass"
            user.password_hashes = []
        case "sanitize-payload" | "skip-sanitize-payload" as flag:
            user.payload_flag = flag
        case "clearselectors":
            user.selectors = user.selectors[:1]
        case "reset":
            for step in ("off", "resetpass", "sanitize-payload"):
                _apply(user, step, open_channels)
            user.selectors = [_selector([], open_channels)]
        case _ if rule[0] in "><#!":
            _change_password(user, rule[0], rule[1:])
        case _ if rule[0] == "(":
            user.selectors.append(_selector(re.findall("[^ ]+", rule[1:-1]), open_channels))
        case _:
            _apply_to_selector(user.selectors[0], rule)


def _change_password(user: User, sign: str, given: str) -> None:
    digest = password_hash(encoded(given)) if sign in "><" else given
    if not _HASH.fullmatch(digest):
        raise RuleError(
            "The password hash must be exactly 64 characters and contain only lowercase"
            " hexadecimal characters"
        )
    if sign in ">#":
        user.needs_password = True
        user.password_hashes = list(dict.fromkeys([*user.password_hashes, digest]))
    elif digest in user.password_hashes:
        user.password_hashes.remove(digest)
    else:
        raise RuleError("The password you are trying to remove from the user does not exist")


def _selector(rules: list[str], open_channels: bool) -> Selector:
    selector = Selector()
    selector.all_channels = open_channels
    for rule in rules:
        _apply_to_selector(selector, rule)
    return selector


def _apply_to_selector(selector: Selector, rule: str) -> None:
    rule = _SHORTHANDS.get(rule.lower(), rule)
    if rule == "~*" or rule.lower() == "resetkeys":
        selector.all_keys, selector.keys = rule == "~*", {}
    elif rule == "&*" or rule.lower() == "resetchannels":
        selector.all_channels, selector.channels = rule == "&*", []
    elif rule[0] in "~%":
        _add_keys(selector, rule)
    elif rule[0] == "&":
        _add_channels(selector, rule[1:])
    elif rule[0] in "+-":
        _change_commands(selector, rule[0] == "+", text(encoded(rule[1:]).lower()))
    else:
        raise RuleError(_SYNTAX)


def _add_keys(selector: Selector, rule: str) -> None:
    if selector.all_keys:
        raise _redundant_pattern("keys", "patterns")
    match = _KEY_RULE.fullmatch(rule)
    if match is None:
        raise RuleError(_SYNTAX)
    letters, pattern = (match[1] or "RW").upper(), encoded(match[2])
    granted = selector.keys.get(pattern, 0) | READ * ("R" in letters) | WRITE * ("W" in letters)
    if pattern == b"*" and granted == READ | WRITE:
        selector.all_keys, selector.keys = True, {}
    else:
        selector.keys[pattern] = granted


def _add_channels(selector: Selector, pattern: str) -> None:
    if selector.all_channels:
        raise _redundant_pattern("channels", "channels")
    if not is_one_word(pattern):
        raise RuleError(_SYNTAX)
    if encoded(pattern) not in selector.channels:
        selector.channels.append(encoded(pattern))


def _redundant_pattern(things: str, items: str) -> RuleError:
    return RuleError(
        f"Adding a pattern after the * pattern (or the 'all{things}' flag) is not valid and does"
        f" not have any effect. Try 'reset{things}' to start with an empty list of {items}"
    )


def _change_commands(selector: Selector, allow: bool, name: str) -> None:
    commands = _commands_named(name)
    if commands is None:
        _allow_first_argument(selector, allow, name)
    for command in commands or ():
        selector.commands[command.index] = allow
        selector.first_arguments.pop(command.name, None)
    # A rule leaves nothing of earlier ones for the same name, or for its subcommands.
    selector.command_rules = [
        rule
        for rule in selector.command_rules
        if name != "@all" and rule[1:] != name and not rule[1:].startswith(f"{name}|")
    ] + [("+" if allow else "-") + name]


def _commands_named(name: str) -> list[Command] | None:
    if name == "@all":
        return ALL_COMMANDS
    if name.startswith("@") and name[1:] in CATEGORIES:
        return [command for command in ALL_COMMANDS if name[1:] in command.categories]
    command = table.named(encoded(name))
    if command is not None:
        return [command, *command.subcommands.values()]
    return [] if name.partition("|")[0] in _ABSENT and is_one_word(name) else None


def _allow_first_argument(selector: Selector, allow: bool, name: str) -> None:
    parent, _, argument = name.rpartition("|")
    command = table.named(encoded(parent))
    if not allow or command is None or command.is_container:
        raise RuleError(_UNKNOWN)
    if "|" in parent:
        raise RuleError("Allowing first-arg of a subcommand is not supported")
    if not argument or not is_one_word(argument):
        raise RuleError(_SYNTAX)
    selector.first_arguments.setdefault(parent, set()).add(encoded(argument))
