"""How a handler finds the services of the process that it runs in."""

from typing import cast

from slotwise.node.engine.client import Client
from slotwise.node.services.common import CommonServices
from slotwise.node.services.node import NodeServices
from slotwise.node.wire.errors import CommandError


def node_of(client: Client) -> NodeServices:
    return cast(NodeServices, client.engine.context)


def replaying_node_of(client: Client, command: str) -> NodeServices:
    """For a command that only the log may run."""
    if client.id != 0 or not client.engine.space.replaying:
        raise CommandError(f"ERR {command} is only for the log")
    return node_of(client)


def is_at_node(client: Client) -> bool:
    """False in a proxy."""
    return isinstance(client.engine.context, NodeServices)


def common_of(client: Client) -> CommonServices:
    """For a handler that the proxy runs too."""
    return cast(CommonServices, client.engine.context)
