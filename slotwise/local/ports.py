"""Finds and checks ports."""

import errno
import random
import socket
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

from slotwise.local.errors import LaunchError
from slotwise.node.clustering.settings import BUS_PORT_OFFSET

# With their bus ports, these stay below the range that Linux gives to outgoing connections.
_FREE_RANGE = range(10_000, 20_000)
_BLOCK = 128
_TRIES = 1000


def check_free(host: str, ports: Iterable[int], option: str) -> None:
    for port in ports:
        if not 0 < port < 2**16:
            raise LaunchError(f"port {port} is out of range; choose another {option}")
        try:
            listen(host, port).close()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise LaunchError(f"port {port} is in use; choose another {option}") from None
            reason = (error.strerror or "").partition(" (while")[0].lower()
            raise LaunchError(f"cannot listen on {host} port {port}: {reason}") from None


def claim_free_ports(host: str, count: int) -> tuple[int, socket.socket]:
    """The first of `count` free ports whose bus ports are free too. Other launchers keep off
    them, and the rest of their block, while the returned socket is open."""
    for _ in range(_TRIES):
        marker = random.SystemRandom().choice(_FREE_RANGE[::_BLOCK])
        ports = range(marker + 1, marker + 1 + count)
        try:
            claim = listen(host, marker)
        except OSError:
            continue
        try:
            check_free(host, [*ports, *(port + BUS_PORT_OFFSET for port in ports)], "port")
        except LaunchError:
            claim.close()
        else:
            return ports[0], claim
    raise LaunchError(f"found no {count} free ports in a row on {host}")


def supply_ports(host: str, claims: ExitStack) -> Iterator[int]:
    """Free ports whose bus ports are free too, claimed until `claims` is closed."""
    while True:
        first, claim = claim_free_ports(host, _BLOCK // 2)
        claims.enter_context(claim)
        yield from range(first, first + _BLOCK // 2)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family)
