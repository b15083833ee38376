"""PUBLISH and SPUBLISH."""

from typing import Final

from slotwise.node.commands.keyspec import Keys
from slotwise.node.commands.routing import ViaProxy
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import common_of
from slotwise.node.pubsub.broker import CHANNEL, SHARD_CHANNEL

family: Final = Family("pubsub")

_TRAITS: Final = "pubsub loading stale fast may_replicate"


@family.command(
    "publish channel message",
    3,
    _TRAITS,
    summary="Send a message to subscribers on every node.",
    via_proxy=ViaProxy.ANY_SHARD,
)
def publish(client: Client, args: list[bytes]) -> None:
    client.reply.integer(common_of(client).broker.publish(CHANNEL, args[1], args[2]))


@family.command(
    "spublish channel message",
    3,
    _TRAITS,
    [Keys("not_key")],
    summary="Send a message to subscribers in the channel's shard.",
)
def spublish(client: Client, args: list[bytes]) -> None:
    client.reply.integer(common_of(client).broker.publish(SHARD_CHANNEL, args[1], args[2]))
