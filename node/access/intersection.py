"""Merges shards' differing definitions of a user, keeping only the rights that all grant."""

from functools import reduce
from itertools import product

from slotwise.node.access.permissions import READ, WRITE, Selector, User
from slotwise.node.access.rules import build_user, rules_of
from slotwise.node.commands.table import ALL_COMMANDS
from slotwise.node.wire.errors import text


def intersect_users(definitions: list[User | None]) -> User:
    """A user that a shard lacks is kept, but switched off."""
    user = reduce(_intersect, [each for each in definitions if each is not None])
    return build_user(user.name, rules_of(user) + ["off"] * (None in definitions))


def _intersect(one: User, other: User) -> User:
    user = User(one.name)
    user.enabled = one.enabled and other.enabled
    user.needs_password = one.needs_password or other.needs_password
    user.password_hashes = [
        digest
        for digest in dict.fromkeys(one.password_hashes + other.password_hashes)
        if all(digest in each.password_hashes or not each.needs_password for each in (one, other))
    ]
    user.payload_flag = one.payload_flag
    user.selectors = one.selectors
    if rules_of(user) != rules_of(_with_selectors(user, other.selectors)):
        root, *others = [_common(*pair) for pair in product(one.selectors, other.selectors)]
        user.selectors = [root, *filter(_allows_anything, others)]
    return user


def _with_selectors(user: User, selectors: list[Selector]) -> User:
    copy = build_user(user.name, rules_of(user))
    copy.selectors = selectors
    return copy


def _common(one: Selector, other: Selector) -> Selector:
    """Patterns are compared by their spelling, which may lose a right but never adds one."""
    both = Selector()
    both.all_keys = one.all_keys and other.all_keys
    for pattern in [*one.keys, *other.keys]:
        if granted := _key_rights(one, pattern) & _key_rights(other, pattern):
            both.keys[pattern] = granted
    both.all_channels = one.all_channels and other.all_channels
    both.channels = [
        name
        for name in dict.fromkeys(one.channels + other.channels)
        if one.allows_channel(name, True) and other.allows_channel(name, True)
    ]
    both.commands = bytearray(map(min, one.commands, other.commands))
    for name in one.first_arguments.keys() | other.first_arguments.keys():
        words = one.first_arguments.get(name, set()) | other.first_arguments.get(name, set())
        words = {
            word
            for word in words
            if all(_allows_first_argument(each, name, word) for each in (one, other))
        }
        if words:
            both.first_arguments[name] = words
    both.command_rules = _command_rules(both, [one, other])
    return both


def _key_rights(selector: Selector, pattern: bytes) -> int:
    if selector.all_keys:
        return READ | WRITE
    return selector.keys.get(pattern, 0) | selector.keys.get(b"*", 0)


def _allows_first_argument(selector: Selector, name: str, first_argument: bytes) -> bool:
    is_allowed = any(selector.commands[each.index] for each in ALL_COMMANDS if each.name == name)
    return is_allowed or first_argument in selector.first_arguments.get(name, ())


def _command_rules(selector: Selector, models: list[Selector]) -> list[str]:
    """Rules for the selector's commands. Reuses an equivalent model's, which are shorter."""
    for model in models:
        if (model.commands, model.first_arguments) == (selector.commands, selector.first_arguments):
            return model.command_rules
    rules = ["-@all"]
    for command in ALL_COMMANDS:
        if "|" in command.name:
            continue
        is_allowed = selector.commands[command.index]
        rules += [f"+{command.name}"] * is_allowed
        rules += [
            ("-" if is_allowed else "+") + each.name
            for each in command.subcommands.values()
            if selector.commands[each.index] != is_allowed
        ]
    for name, words in selector.first_arguments.items():
        rules += [f"+{name}|{text(word)}" for word in sorted(words)]
    return rules


def _allows_anything(selector: Selector) -> bool:
    return any(selector.commands) or bool(selector.first_arguments)
