"""ACL users and selectors, and the check of a request against them."""

from typing import Final

from mypy_extensions import i64

from slotwise.node.commands.keyspec import KeySpec
from slotwise.node.commands.table import ALL_COMMANDS, NO_AUTH, PUBSUB, Command
from slotwise.node.store.glob import glob_matches

READ: Final = 1
WRITE: Final = 2

_SUBSCRIBING: Final = frozenset(["subscribe", "ssubscribe", "psubscribe"])
_PUBLISHING: Final = frozenset(["publish", "spublish"])
_SORTING: Final = frozenset(["sort", "sort_ro"])
_SORT_OPTION_LENGTHS: Final = {b"limit": 3, b"store": 2, b"by": 2, b"get": 2}
_SET_CONDITIONS: Final = (b"ifeq", b"ifne", b"ifdeq", b"ifdne")

# When every selector refuses, the one that got furthest gives the reason.
REASONS: Final = ["command", "key", "channel", "pattern"]


class MissingRight:
    def __init__(self, reason: str, position: i64) -> None:
        self.reason = reason
        # Of the argument that is at fault.
        self.position = position

    def rank(self) -> tuple[int, int]:
        return REASONS.index(self.reason), int(self.position)


class Selector:
    """One set of rules. A request must fit within a single one."""

    def __init__(self) -> None:
        # By command index: 1 where the command is allowed.
        self.commands = bytearray(len(ALL_COMMANDS))
        # Commands that are allowed only with one of these first arguments.
        self.first_arguments: dict[str, set[bytes]] = {}
        # The rules that led to the two above, to describe them.
        self.command_rules = ["-@all"]
        self.all_keys = False
        self.keys: dict[bytes, int] = {}
        self.all_channels = False
        self.channels: list[bytes] = []

    def refusal(self, command: Command, args: list[bytes]) -> MissingRight | None:
        if not self._allows_command(command, args):
            return MissingRight("command", 0)
        if not self.all_keys:
            refusal = self._refused_key(command, args)
            if refusal is not None:
                return refusal
        if self.all_channels or not command.flags & PUBSUB:
            return None
        stop = len(args) if command.name in _SUBSCRIBING else 2 * (command.name in _PUBLISHING)
        for position in range(1, stop):
            if not self.allows_channel(args[position], command.name == "psubscribe"):
                return MissingRight("channel", position)
        return None

    def allows_channel(self, name: bytes, is_pattern: bool) -> bool:
        """A pattern is allowed only if a rule spells it the same."""
        if self.all_channels or is_pattern:
            return self.all_channels or name in self.channels
        return any(glob_matches(pattern, name) for pattern in self.channels)

    def _allows_command(self, command: Command, args: list[bytes]) -> bool:
        if self.commands[command.index] or command.flags & NO_AUTH:
            return True
        allowed = self.first_arguments.get(command.name)
        return allowed is not None and len(args) > 1 and args[1].lower() in allowed

    def _refused_key(self, command: Command, args: list[bytes]) -> MissingRight | None:
        for spec in command.key_specs:
            if "not_key" not in spec.flags:
                needed = _needed(key_flags(command, spec, args))
                for position in spec.positions(args):
                    if not self._allows_key(args[position], needed):
                        return MissingRight("key", position)
        if command.name in _SORTING and not self.keys.get(b"*", 0) & READ:
            return _sort_pattern(args)
        return None

    def _allows_key(self, key: bytes, needed: int) -> bool:
        for pattern, granted in self.keys.items():
            if granted & needed == needed and glob_matches(pattern, key):
                return True
        return False


class User:
    """Never changed once it is in use: a change makes a new one."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.enabled = False
        self.needs_password = True
        # SHA-256, in hexadecimal.
        self.password_hashes: list[str] = []
        # Only for compatibility: RESTORE payloads are checked for every user.
        self.payload_flag = "sanitize-payload"
        self.selectors = [Selector()]
        self.is_unrestricted = False

    def refusal(self, command: Command, args: list[bytes]) -> MissingRight | None:
        furthest: MissingRight | None = None
        for selector in self.selectors:
            refusal = selector.refusal(command, args)
            if refusal is None:
                return None
            if furthest is None or refusal.rank() > furthest.rank():
                furthest = refusal
        return furthest


def key_flags(command: Command, spec: KeySpec, args: list[bytes]) -> list[str]:
    """What this request does to the keys of `spec`, where that depends on its options."""
    if "variable_flags" not in spec.flags:
        return spec.flags
    if command.name == "delex":
        return ["RW" if len(args) > 2 else "RM", "delete"]
    options: list[bytes] = []
    for arg in args[3 if command.name == "set" else 2 :]:
        options.append(arg[:8].lower())
    if command.name == "set" and b"get" not in options:
        return ["RW" if any(word in options for word in _SET_CONDITIONS) else "OW", "update"]
    if command.name == "bitfield" and b"set" not in options and b"incrby" not in options:
        return ["RO", "access"]
    return [flag for flag in spec.flags if flag != "variable_flags"]


def _needed(flags: list[str]) -> int:
    writes = "update" in flags or "insert" in flags or "delete" in flags
    return (READ if "access" in flags else 0) | (WRITE if writes else 0)


def _sort_pattern(args: list[bytes]) -> MissingRight | None:
    """BY and GET read keys that the request does not name."""
    position = 2
    while position + 1 < len(args):
        option, value = args[position].lower(), args[position + 1]
        if (option == b"by" and b"*" in value) or (option == b"get" and value != b"#"):
            return MissingRight("pattern", position)
        position += _SORT_OPTION_LENGTHS.get(option, 1)
    return None
