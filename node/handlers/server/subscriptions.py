"""Subscribing to channels, and PUBSUB."""

import slotwise.node.pubsub.notifications  # noqa: F401 (registers its setting)
from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.routing import ViaProxy
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import common_of
from slotwise.node.handlers.server.help import declare_help, subcommand_error
from slotwise.node.pubsub.broker import CHANNEL, PATTERN, SHARD_CHANNEL
from slotwise.node.store.glob import glob_matches
from slotwise.node.wire.errors import CommandError

family = Family("pubsub")

_SUBSCRIPTION = "pubsub noscript loading stale while_subscribed"
_QUERY = "pubsub loading stale"


def _confirm(client: Client, confirmation: bytes) -> None:
    # CLIENT REPLY OFF silences replies, but not these.
    (client.push if client.muted else client.reply.raw)(confirmation)


def _declare_subscription(kind: int, prefix: str, argument: str, noun: str) -> None:
    keys = [Keys("not_key", 1, -1)] if kind == SHARD_CHANNEL else []

    @family.command(
        f"{prefix}subscribe {argument} ...",
        -2,
        f"denyoom {_SUBSCRIPTION}",
        keys,
        summary=f"Listen to {noun}.",
    )
    def subscribe(client: Client, args: list[bytes]) -> None:
        if kind == SHARD_CHANNEL and not client.may_block:
            raise CommandError("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client")
        for name in args[1:]:
            _confirm(client, common_of(client).broker.subscribe(client, kind, name))
        common_of(client).limits.classify(client)

    @family.command(
        f"{prefix}unsubscribe [{argument} ...]",
        -1,
        _SUBSCRIPTION,
        keys,
        summary=f"Stop listening to some or all {noun}.",
    )
    def unsubscribe(client: Client, args: list[bytes]) -> None:
        broker = common_of(client).broker
        names = args[1:] or broker.topics[kind].names_of(client)
        for name in [*names] if names else [None]:
            _confirm(client, broker.unsubscribe(client, kind, name))
        common_of(client).limits.classify(client)


def _declare_queries(kind: int, prefix: str, noun: str) -> None:
    # Shard channels are spread over the shards.
    via_proxy = ViaProxy.ROUTE if kind == SHARD_CHANNEL else ViaProxy.ANY_SHARD

    @family.command(
        f"pubsub|{prefix}channels [pattern]",
        -2,
        _QUERY,
        summary=f"List {noun} with subscribers.",
        via_proxy=via_proxy,
    )
    def channels(client: Client, args: list[bytes]) -> None:
        if len(args) > 3:
            raise subcommand_error(args)
        pattern = args[2] if len(args) == 3 else b"*"
        names = common_of(client).broker.names(kind)
        client.reply.bulks([name for name in names if glob_matches(pattern, name)])

    @family.command(
        f"pubsub|{prefix}numsub [channel ...]",
        -2,
        _QUERY,
        summary=f"Count subscribers of {noun}.",
        via_proxy=via_proxy,
    )
    def numsub(client: Client, args: list[bytes]) -> None:
        client.reply.array(2 * len(args[2:]))
        for name in args[2:]:
            client.reply.bulk(name)
            client.reply.integer(common_of(client).broker.subscribers(kind, name))


_declare_subscription(CHANNEL, "", "channel", "channels")
_declare_subscription(PATTERN, "p", "pattern", "patterns of channels")
_declare_subscription(SHARD_CHANNEL, "s", "channel", "shard channels")

family.container("pubsub", summary="Inspect subscriptions.")
declare_help(family, "pubsub")
_declare_queries(CHANNEL, "", "channels")
_declare_queries(SHARD_CHANNEL, "shard", "shard channels")


@family.command(
    "pubsub|numpat",
    2,
    _QUERY,
    summary="Count patterns with subscribers.",
    via_proxy=ViaProxy.ANY_SHARD,
)
def numpat(client: Client, args: list[bytes]) -> None:
    client.reply.integer(len(common_of(client).broker.names(PATTERN)))
