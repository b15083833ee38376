"""The settings of access control, and the users and disabled commands that they define."""

from pathlib import Path

from slotwise.node.access.permissions import User
from slotwise.node.access.rules import RuleError, build_user, is_one_word, rules_of
from slotwise.node.commands import table
from slotwise.node.config.general import DIR
from slotwise.node.config.kinds import Choice, Integer, Lines, Text, YesNo
from slotwise.node.config.settings import Config, ConfigError, Setting
from slotwise.node.config.sources import read_lines, statements
from slotwise.node.wire.errors import encoded, text

REQUIREPASS = Setting("requirepass", Text(), "", "The default user's password.", secret=True)
USER = Setting(
    "user", Lines(), "", "A user's name and ACL rules. One line each.", mutable=False, secret=True
)
ACLFILE = Setting("aclfile", Text(), "", "A file of `user` lines, for ACL LOAD.", mutable=False)
ACL_PUBSUB_DEFAULT = Setting(
    "acl-pubsub-default",
    Choice("allchannels", "resetchannels"),
    "resetchannels",
    "Whether a new user may use every channel.",
)
ACLLOG_MAX_LEN = Setting("acllog-max-len", Integer(), "128", "How many refusals ACL LOG keeps.")
PROTECTED_MODE = Setting(
    "protected-mode",
    YesNo(),
    "yes",
    "Refuse clients of other machines while the default user has no password.",
)
RENAME_COMMAND = Setting(
    "rename-command",
    Lines(),
    "",
    'A command and `""`, to disable it. A new name is refused: use ACL rules.',
    mutable=False,
    secret=True,
)

DEFAULT_USER = "default"
_OPEN = ["on", "nopass", "~*", "&*", "+@all"]
# Redis's commands that do not exist here, and so need no disabling. Any other unknown name is
# refused, since a misspelt one would leave its command enabled.
_ABSENT_COMMANDS = """
    failover psync sentinel sflush trimslots
    vadd vcard vdim vemb vgetattr vinfo vismember vlinks vrandmember vrange vrem vsetattr vsim
"""
_MODULE_PREFIXES = ("bf.", "cf.", "cms.", "ft.", "json.", "tdigest.", "topk.", "ts.")


def opens_channels(config: Config) -> bool:
    return config[ACL_PUBSUB_DEFAULT] == "allchannels"


def acl_path(config: Config) -> Path | None:
    return config[DIR] / config[ACLFILE] if config[ACLFILE] else None


def with_password(rules: list[str], password: str) -> User:
    """The default user that `rules` describe, with `password` in place of any others."""
    return build_user(DEFAULT_USER, [*rules, "nopass", *([f">{password}"] if password else [])])


def plain_default_user(config: Config) -> User:
    return with_password(_OPEN, config[REQUIREPASS])


def configured_users(
    config: Config, requirepass: str, all_channels: bool, current: User | None = None
) -> dict[str, User]:
    """`all_channels` is the default for a user's channels. The passwords of a `current` default
    user stand in for `requirepass`, which may have been replaced at another node. Raises
    ConfigError."""
    users: dict[str, User] = {}
    for place, (name, *rules) in _user_lines(config):
        if name in users or not is_one_word(name):
            problem = "Duplicate user" if name in users else "Unusable user name"
            raise ConfigError(f"{place}: {problem} '{name}' found")
        try:
            users[name] = build_user(name, rules, all_channels)
        except RuleError as error:
            # A mistyped rule may be a password, so only what is surely none is quoted.
            rule = f" ({error.rule})" if error.rule.startswith(tuple("+-~%&(")) else ""
            raise ConfigError(f"{place}: bad rule for user '{name}': {error}{rule}") from None
    default = users.get(DEFAULT_USER)
    if default is None or (requirepass and not default.password_hashes):
        rules = _OPEN if default is None else rules_of(default)
        if current is None:
            users[DEFAULT_USER] = with_password(rules, requirepass)
        else:
            hashes = [f"#{digest}" for digest in current.password_hashes]
            blank = "resetpass" if current.needs_password else "nopass"
            users[DEFAULT_USER] = build_user(DEFAULT_USER, [*rules, blank, *hashes])
    return users


def disabled_commands(config: Config) -> set[str]:
    names: set[str] = set()
    for name, *replacement in config[RENAME_COMMAND]:
        command = table.named(encoded(name))
        if command is None and _is_absent(name.lower()):
            continue
        if command is None:
            raise ConfigError(f"rename-command: there is no command {name}")
        if replacement != [""]:
            raise ConfigError(
                f'rename-command: {name} can be disabled with "", but not renamed;'
                " allow it to chosen users with ACL rules"
            )
        names |= {each.name for each in (command, *command.subcommands.values())}
    return names


def _is_absent(name: str) -> bool:
    return name in _ABSENT_COMMANDS.split() or name.startswith(_MODULE_PREFIXES)


def _user_lines(config: Config) -> list[tuple[str, list[str]]]:
    path = acl_path(config)
    if path is None:
        return [("user", words) for words in config[USER]]
    if config[USER]:
        raise ConfigError("users are defined both by `user` lines and by aclfile; choose one")
    found = []
    for number, line in statements(read_lines(path)):
        words = [text(word) for word in encoded(line).split()]
        if words[0].lower() != "user" or len(words) < 2:
            raise ConfigError(f"{path}, line {number}: should start with user keyword and a name")
        found.append((f"{path}, line {number}", words[1:]))
    return found
