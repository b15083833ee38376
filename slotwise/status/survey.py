"""Finds the nodes behind an address, and asks them all at once."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from redis.exceptions import ResponseError

import slotwise.node.handlers.catalogue  # noqa: F401 (fills the table of settings)
from slotwise.cluster.map import ClusterMap
from slotwise.node.config.settings import SETTINGS
from slotwise.node.wire.errors import text
from slotwise.primaries import Place, Primaries, Server, TransferError, is_standalone_refusal

_MOST_AT_ONCE = 32
# From a proxy to some nodes, from those to all, and once more for any that joined meanwhile.
_ROUNDS = 4


@dataclass
class ServerAnswers:
    """One server's answers."""

    place: Place
    # INFO's fields and CLUSTER INFO's.
    facts: dict[str, str] = field(default_factory=dict)
    # Empty for a proxy or a standalone node.
    node_id: str = ""
    cluster: ClusterMap | None = None
    # Where it sends this client, by node id.
    addresses: dict[str, Place] = field(default_factory=dict)
    # Those that CONFIG SET can change. Empty if the user may not read them.
    settings: dict[str, str] = field(default_factory=dict)
    error: str = ""


class Surveyor:
    def __init__(self, address: str, timeout: float) -> None:
        self._servers = Primaries(address, timeout, moves_data=False)
        # Remembered, so that a watch outlives the server that it began with.
        self._known: list[Place] = []

    def survey(self) -> list[ServerAnswers]:
        """The first is that of the given address."""
        readings: dict[Place, ServerAnswers] = {}
        wanted = [self._servers.entry, *self._known]
        with ThreadPoolExecutor(_MOST_AT_ONCE) as threads:
            for _ in range(_ROUNDS):
                new = [place for place in dict.fromkeys(wanted) if place not in readings]
                found = threads.map(_read, [self._servers.server(place) for place in new])
                readings |= {reading.place: reading for reading in found}
                wanted = [place for each in readings.values() for place in each.addresses.values()]
        self._known = list(dict.fromkeys(wanted)) or self._known
        return list(readings.values())


def _read(server: Server) -> ServerAnswers:
    reading = ServerAnswers(server.place)
    try:
        nodes = server.ask(b"CLUSTER", b"NODES")
        if isinstance(nodes, ResponseError) and is_standalone_refusal(nodes):
            _read_standalone(server, reading)
        else:
            _read_cluster(server, reading, text(server.checked(nodes)))
    except TransferError as error:
        reading.error = _reason(error).removeprefix(f"{server.name}: ")
    finally:
        server.close()
    return reading


def _reason(error: TransferError) -> str:
    """A short reason, without the address that redis-py puts in a socket's error."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, OSError):
        cause = cause.__context__
    return str(error) if cause is None else cause.strerror or str(cause)


def _read_standalone(server: Server, reading: ServerAnswers) -> None:
    """A proxy's first port poses as a standalone server, but names the nodes if asked so."""
    sources = server.ask(b"SNAPSHOT", b"SOURCES")
    if isinstance(sources, ResponseError) and is_standalone_refusal(sources):
        reading.facts = _fields(_answer(server, b"INFO"))
        return
    for _, _, *endpoints in server.checked(sources):
        reading.addresses |= {text(node): (text(host), port) for host, port, node, *_ in endpoints}


def _read_cluster(server: Server, reading: ServerAnswers, nodes: str) -> None:
    for line in nodes.splitlines():
        node_id, address, flags, *_ = line.split()
        host, _, port = address.partition("@")[0].rpartition(":")
        reading.addresses[node_id] = host or server.place[0], int(port)
        if "myself" in flags.split(","):
            reading.node_id = node_id
    if reading.node_id:
        reading.facts = _fields(_answer(server, b"INFO") + _answer(server, b"CLUSTER", b"INFO"))
        reading.settings = _settings(server)
        encoded = _answer(server, b"CLUSTER", b"WATCHMAP")
        reading.cluster = ClusterMap.decode(encoded) if encoded else None


def _settings(server: Server) -> dict[str, str]:
    # Passwords are compared by the cluster itself, and must not be printed.
    names = [name for name, each in SETTINGS.items() if each.mutable and not each.secret]
    reply = server.ask(b"CONFIG", b"GET", *{SETTINGS[name].name.encode() for name in names})
    if isinstance(reply, ResponseError):
        return {}
    return dict(zip(map(text, reply[::2]), map(text, reply[1::2]), strict=True))


def _answer(server: Server, *args: bytes) -> Any:
    return server.checked(server.ask(*args))


def _fields(content: bytes) -> dict[str, str]:
    return dict(line.partition(":")[::2] for line in text(content).splitlines() if ":" in line)
