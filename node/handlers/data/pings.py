"""PING and ECHO, which clients and benchmarks send often enough to be compiled."""

from typing import Final

from slotwise.node.commands.routing import ViaProxy
from slotwise.node.commands.table import Family, wrong_arity
from slotwise.node.engine.client import Client

family: Final = Family("connection")


@family.command(
    "ping [message]",
    -1,
    "fast while_subscribed request_policy:all_shards response_policy:all_succeeded",
    summary="Check the connection.",
    via_proxy=ViaProxy.LOCAL,
)
def ping(client: Client, args: list[bytes]) -> None:
    if len(args) > 2:
        raise wrong_arity("ping")
    if client.subscriptions and not client.reply.resp3:
        client.reply.bulks([b"pong", args[1] if len(args) == 2 else b""])
    elif len(args) == 2:
        client.reply.bulk(args[1])
    else:
        client.reply.raw(b"+PONG\r\n")


@family.command(
    "echo message",
    2,
    "loading stale fast",
    summary="Send the argument back.",
    via_proxy=ViaProxy.LOCAL,
)
def echo(client: Client, args: list[bytes]) -> None:
    client.reply.bulk(args[1])
