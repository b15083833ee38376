"""The one table of commands. Dispatch, routing, ACLs, COMMAND, the proxy and the docs read it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Final

from mypy_extensions import i64

from slotwise.node.commands.keyspec import Keys, KeySpec
from slotwise.node.commands.routing import Span, ViaProxy
from slotwise.node.wire.errors import CommandError, text

if TYPE_CHECKING:
    from slotwise.node.engine.client import Client

Handler = Callable[["Client", list[bytes]], None]
Refine = Callable[["Client", "Command", list[bytes]], "Command"]

WRITE: Final = 1 << 0
READONLY: Final = 1 << 1
DENYOOM: Final = 1 << 2
ADMIN: Final = 1 << 3
PUBSUB: Final = 1 << 4
NOSCRIPT: Final = 1 << 5
BLOCKING: Final = 1 << 6
LOADING: Final = 1 << 7
STALE: Final = 1 << 8
SKIP_MONITOR: Final = 1 << 9
SKIP_SLOWLOG: Final = 1 << 10
ASKING: Final = 1 << 11
FAST: Final = 1 << 12
NO_AUTH: Final = 1 << 13
NO_MANDATORY_KEYS: Final = 1 << 14
NO_ASYNC_LOADING: Final = 1 << 15
NO_MULTI: Final = 1 << 16
ALLOW_BUSY: Final = 1 << 17
# COMMAND does not show the flags below. This one: it may write without the WRITE flag, like EVAL.
MAY_REPLICATE: Final = 1 << 18
# It runs at once inside MULTI.
UNQUEUED: Final = 1 << 19
# It is allowed on a subscribed RESP2 connection.
WHILE_SUBSCRIBED: Final = 1 << 20
# It writes, but its lookups count as keyspace hits and misses.
_READS: Final = 1 << 21
# It is logged, though Redis does not flag it as a write.
LOGGED: Final = 1 << 22
# It changes users that are kept in the log.
LOGS_USERS: Final = 1 << 23

# In the order of their bits.
PUBLIC_FLAGS: Final = [
    "write",
    "readonly",
    "denyoom",
    "admin",
    "pubsub",
    "noscript",
    "blocking",
    "loading",
    "stale",
    "skip_monitor",
    "skip_slowlog",
    "asking",
    "fast",
    "no_auth",
    "no_mandatory_keys",
    "no_async_loading",
    "no_multi",
    "allow_busy",
]
_FLAGS: Final = [*PUBLIC_FLAGS, "may_replicate", "unqueued", "while_subscribed", "reads", "logged"]

_GROUP_CATEGORIES: Final = {
    "generic": "keyspace",
    "sorted-set": "sortedset",
    "transactions": "transaction",
    "server": "",
    "cluster": "",
}
_USUAL_KEYS: Final = 3
_QUOTED_LIMIT: Final = 128

# Every command and subcommand; a command's `index` is its place here.
ALL_COMMANDS: Final[list[Command]] = []
# Top-level commands, under their names in lower and in upper case.
_BY_NAME: Final[dict[bytes, Command]] = {}


class Command:
    def __init__(
        self,
        name: str,
        group: str,
        handler: Handler | None,
        arity: int,
        traits: str,
        keys: Sequence[KeySpec],
        syntax: str,
        summary: str,
    ) -> None:
        self.name = name
        self.group = group
        self.handler = handler
        self.arity: i64 = arity
        self.key_specs = list(keys)
        self.syntax = syntax
        self.summary = summary
        self.index: i64 = len(ALL_COMMANDS)
        self.subcommands: dict[bytes, Command] = {}
        self.is_container = False
        words = traits.split()
        self.tips = [word for word in words if ":" in word or word.startswith("nondeterministic")]
        self.flags: i64 = 0
        for word in words:
            if word not in self.tips and not word.startswith("@"):
                self.flags |= 1 << _FLAGS.index(word)
        self.categories = _categories(self, [word[1:] for word in words if word.startswith("@")])
        # Whether its lookups are keyspace hits and misses.
        self.counts_lookups = self.flags & (WRITE | _READS) != WRITE or any(
            "RO" in spec.flags for spec in keys
        )
        # The position of the only key, for most commands; 0 for the others.
        self.sole_key: i64 = 0
        if len(keys) == 1 and isinstance(spec := keys[0], Keys) and spec.first == spec.last:
            self.sole_key = spec.first
        only = keys[0] if len(keys) == 1 else None
        self._has_only_keys = isinstance(only, Keys) and (only.first, only.last, only.step) == (
            1,
            -1,
            1,
        )
        # Guesses for prefetching: where its first keys are, where the member that it looks up is,
        # and whether it uses more of a value than its type and length.
        self.usual_keys = [at for spec in keys for at in spec.usual_positions(_USUAL_KEYS)]
        self.usual_keys = sorted(self.usual_keys)[:_USUAL_KEYS]
        self.usual_member: i64 = self.sole_key + 1 if group in ("hash", "stream") else i64(-1)
        reads = any("access" in spec.flags for spec in keys)
        is_plain = group == "generic" or (arity == 2 and not reads)
        self.uses_members = not (is_plain and "fast" in words)
        # For a command whose flags depend on the request, as EVAL's do on its script's.
        self.refine: Refine | None = None
        self.span = Span.GATHER
        self.via_proxy = ViaProxy.ROUTE
        self._variants: dict[int, Command] = {}

    def as_requested(self, client: Client, args: list[bytes]) -> Command:
        """The command as guards see it: itself, or a variant whose flags fit this request."""
        return self if self.refine is None else self.refine(client, self, args)

    def with_flags(self, flags: int) -> Command:
        """The same name, index, keys and categories, under other flags."""
        variant = self._variants.get(flags)
        if variant is None:
            variant = self._variants[flags] = Command(
                self.name, self.group, self.handler, self.arity, "", self.key_specs, "", ""
            )
            variant.flags, variant.index, variant.categories = flags, self.index, self.categories
            variant.span, variant.via_proxy = self.span, self.via_proxy
        return variant

    def key_positions(self, args: list[bytes]) -> list[int]:
        positions: list[int] = []
        for spec in self.key_specs:
            positions += spec.positions(args)
        return positions

    def keys(self, args: list[bytes]) -> list[bytes]:
        """The arguments that decide the slot: keys, and shard channels (flagged not_key)."""
        if self._has_only_keys:
            return args[1:]
        return [args[position] for position in self.key_positions(args)]

    def is_script(self) -> bool:
        return self.span is Span.SCRIPT

    def takes(self, count: i64) -> bool:
        return count == self.arity or (self.arity < 0 and count >= -self.arity)


class Family:
    """Declares commands of one group, under Redis's name for that group."""

    def __init__(self, group: str) -> None:
        self._group = group

    def command(
        self,
        usage: str,
        arity: int,
        traits: str,
        keys: Sequence[KeySpec] = (),
        *,
        summary: str,
        span: Span = Span.GATHER,
        via_proxy: ViaProxy = ViaProxy.ROUTE,
        refine: Refine | None = None,
    ) -> Callable[[Handler], Handler]:
        """`usage` is the name, "container|name" for a subcommand, and then its arguments:
        keywords in capitals, [optional], <one | another>, and `...` after what may repeat.

        `traits` are Redis's flags, any ACL @category that they do not imply, and its tips, of
        which request_policy and response_policy are the proxy's fan-out rule.

        `refine` gives the variant of the command that guards judge a request by.
        """
        name, _, syntax = usage.partition(" ")

        def register(handler: Handler) -> Handler:
            command = Command(name, self._group, handler, arity, traits, keys, syntax, summary)
            command.span, command.via_proxy, command.refine = span, via_proxy, refine
            _add(command)
            return handler

        return register

    def container(self, name: str, *, summary: str) -> None:
        """Declare a command that only has subcommands, before them."""
        _add(Command(name, self._group, None, -2, "", (), "", summary))


def lookup(args: list[bytes]) -> Command:
    """The command or subcommand that `args` names. The caller checks `takes`."""
    command = _BY_NAME.get(args[0])
    if command is None:
        command = _BY_NAME.get(args[0][:_QUOTED_LIMIT].lower())
        if command is None:
            raise unknown_command(args)
    if not command.is_container or len(args) == 1:
        return command
    subcommand = command.subcommands.get(args[1][:_QUOTED_LIMIT].lower())
    if subcommand is None:
        raise CommandError(
            f"ERR unknown subcommand '{_clip(args[1], _QUOTED_LIMIT)}'. "
            f"Try {command.name.upper()} HELP."
        )
    return subcommand


def named(name: bytes) -> Command | None:
    """A command by its full name, such as b"get" or b"config|get"."""
    top, bar, sub = name.lower().partition(b"|")
    command = _BY_NAME.get(top)
    return command.subcommands.get(sub) if command is not None and bar else command


def wrong_arity(name: str) -> CommandError:
    return CommandError(f"ERR wrong number of arguments for '{name}' command")


def _add(command: Command) -> None:
    assert named(command.name.encode()) is None, f"{command.name} is declared twice"
    top, bar, sub = command.name.encode().partition(b"|")
    if bar:
        _BY_NAME[top].subcommands[sub] = command
        _BY_NAME[top].is_container = True
    else:
        _BY_NAME[top] = _BY_NAME[top.upper()] = command
    ALL_COMMANDS.append(command)


def _categories(command: Command, stated: list[str]) -> frozenset[str]:
    flags = command.flags
    categories = {*stated, "fast" if flags & FAST else "slow"}
    if command.handler is not None:
        categories.add(_GROUP_CATEGORIES.get(command.group, command.group))
    if flags & WRITE:
        categories.add("write")
    if flags & READONLY and "scripting" not in categories:
        categories.add("read")
    if flags & ADMIN:
        categories |= {"admin", "dangerous"}
    if flags & BLOCKING:
        categories.add("blocking")
    if command.group == "pubsub" and not flags & PUBSUB:
        categories.discard("pubsub")
    if "list" in stated or "connection" in stated:
        # SORT and WAIT are in the generic group without being about keys as such.
        categories.discard("keyspace")
    return frozenset(categories - {""})


def unknown_command(args: list[bytes]) -> CommandError:
    message = f"ERR unknown command '{_clip(args[0], _QUOTED_LIMIT)}'"
    quoted = ""
    for arg in args[1:_QUOTED_LIMIT]:
        if len(quoted) < _QUOTED_LIMIT:
            quoted += f"'{_clip(arg, _QUOTED_LIMIT - len(quoted))}' "
    return CommandError(f"{message}, with args beginning with: {quoted}" if quoted else message)


def _clip(raw: bytes, limit: int) -> str:
    return text(raw[:limit].partition(b"\0")[0])


# In Redis's order.
CATEGORIES = (  # noqa: SIM905
    "keyspace read write set sortedset list hash string array bitmap hyperloglog geo stream pubsub"
    " admin fast slow blocking dangerous connection transaction scripting"
).split()
