"""How a handler finds the services of the process that it runs in."""

from typing import cast

from slotwise.node.engine.client import Client
from slotwise.node.services.common import CommonServices
from slotwise.node.services.node import NodeServices


def node_of(client: Client) -> NodeServices:
    return cast(NodeServices, client.engine.context)


def is_at_node(client: Client) -> bool:
    """False in a proxy."""
    return isinstance(client.engine.context, NodeServices)


def common_of(client: Client) -> CommonServices:
    """For a handler that the proxy runs too."""
    return cast(CommonServices, client.engine.context)
