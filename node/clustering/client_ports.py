"""The ports that clients connect to, and the listener whose addresses each one announces."""

from typing import NamedTuple

from slotwise.cluster.map import DEFAULT_LISTENER
from slotwise.node.clustering.settings import LISTENERS, TLS_LISTENER
from slotwise.node.config.general import PORT
from slotwise.node.config.settings import Config
from slotwise.node.network.tls.settings import TLS_PORT, is_tls_only


class ClientPort(NamedTuple):
    port: int
    listener: str
    is_secure: bool


def client_ports(config: Config, listener: str = DEFAULT_LISTENER) -> list[ClientPort]:
    """`listener` is that of `port`."""
    found = [
        ClientPort(config[PORT], listener, False),
        ClientPort(config[TLS_PORT], secure_name(listener), True),
    ]
    for name, port, _ in config[LISTENERS]:
        found.append(ClientPort(port, name, is_tls_only(config) or name == secure_name(name)))
    return [each for each in found if each.port]


def secure_name(listener: str) -> str:
    """The listener for TLS clients on the same network."""
    if listener == DEFAULT_LISTENER:
        return TLS_LISTENER
    is_secure = listener.partition("-")[0] == TLS_LISTENER
    return listener if is_secure else f"{TLS_LISTENER}-{listener}"
