"""OBJECT: how a value is stored, and how it has been used."""

from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.table import Family
from slotwise.node.config.settings import Config
from slotwise.node.engine.client import Client
from slotwise.node.handlers.server.help import declare_help
from slotwise.node.store.value import Stored
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.numbers import parse_int

family = Family("generic")
family.container("object", summary="Inspect a key's value.")
declare_help(family, "object")

_TRAITS = "readonly nondeterministic_output"
_KEY = [Keys("RO", 2)]
_EMBEDDED_LENGTH = 44
_ADJUSTING = (
    "Please note that when switching between policies at runtime LRU and LFU data will take some"
    " time to adjust."
)


@family.command(
    "object|encoding key", 3, _TRAITS, _KEY, summary="The encoding that Redis would use."
)
def encoding(client: Client, args: list[bytes]) -> None:
    value = client.db.inspect(args[2])
    client.reply.value(None if value is None else encoding_of(value, client.engine.config))


def encoding_of(value: Stored, config: Config) -> bytes:
    if not isinstance(value, bytes):
        return value.encoding(config)
    if len(value) > _EMBEDDED_LENGTH:
        return b"raw"
    return b"embstr" if parse_int(value) is None else b"int"


@family.command("object|refcount key", 3, _TRAITS, _KEY, summary="1, as no value is shared.")
def refcount(client: Client, args: list[bytes]) -> None:
    client.reply.value(1 if client.db.exists(args[2]) else None)


@family.command(
    "object|idletime key", 3, _TRAITS, _KEY, summary="Seconds since the key was last used."
)
def idletime(client: Client, args: list[bytes]) -> None:
    db, space = client.db, client.db.space
    if not db.exists(args[2]):
        client.reply.null()
    elif space.usage.by_frequency:
        raise CommandError(
            f"ERR An LFU maxmemory policy is selected, idle time not tracked. {_ADJUSTING}"
        )
    else:
        client.reply.integer(space.usage.idle_ms(db.stamp(args[2]), space.now) // 1000)


@family.command(
    "object|freq key", 3, _TRAITS, _KEY, summary="How often the key is used, on a log scale."
)
def freq(client: Client, args: list[bytes]) -> None:
    db, space = client.db, client.db.space
    if not db.exists(args[2]):
        client.reply.null()
    elif space.usage.by_frequency:
        client.reply.integer(space.usage.frequency(db.stamp(args[2]), space.now))
    else:
        raise CommandError(
            "ERR An LFU maxmemory policy is not selected, access frequency not tracked. "
            + _ADJUSTING
        )
