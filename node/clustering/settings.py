"""Settings of a cluster node."""

import re
from typing import NamedTuple

from slotwise.cluster.map import DEFAULT_LISTENER, Address
from slotwise.node.config.kinds import Integer, Kind, Text, YesNo
from slotwise.node.config.settings import Setting, T
from slotwise.node.wire.link import join_address

BUS_PORT_OFFSET = 10_000
TLS_LISTENER = "tls"
STATE_FILE = "cluster.state"
MADE_UP_SECRET_FILE = "cluster.secret"

_HOST = re.compile(r"[\w.:%-]{0,253}", re.ASCII)
_ADDRESS = re.compile(r"(?:\[(.+)\]|([^:]+)):(\d{1,5})", re.ASCII)
_LISTENER = re.compile(r"([\w-]+):(\d{1,5})=(.+)", re.ASCII)


class Seed(NamedTuple):
    client: Address
    bus_port: int

    @property
    def bus(self) -> Address:
        return Address(self.client.host, self.bus_port)


class NamedListener(NamedTuple):
    name: str
    port: int
    announced: Address


class HostName(Kind[str]):
    def parse(self, text: str) -> str:
        if not _HOST.fullmatch(text):
            raise ValueError(f"{text!r} is not a host name or an IP address")
        return text


class Seeds(Kind[list[Seed]]):
    """`host:port`, or `host:port@bus-port`, separated by commas or spaces."""

    def parse(self, text: str) -> list[Seed]:
        seeds = []
        for word in _split(text):
            client, has_bus_port, bus_port = word.partition("@")
            address = _address(client)
            default = str(address.port + BUS_PORT_OFFSET)
            seeds.append(Seed(address, _port(bus_port if has_bus_port else default)))
        return seeds

    def show(self, value: list[Seed]) -> str:
        return ",".join(f"{_show(seed.client)}@{seed.bus_port}" for seed in value)


class NamedListeners(Kind[list[NamedListener]]):
    """`name:port=announced-host:announced-port`, separated by commas or spaces."""

    def parse(self, text: str) -> list[NamedListener]:
        listeners = []
        for word in _split(text):
            match = _LISTENER.fullmatch(word)
            if match is None:
                raise ValueError(f"{word!r} is not name:port=host:port")
            listeners.append(NamedListener(match[1], _port(match[2]), _address(match[3])))
        names = {DEFAULT_LISTENER, TLS_LISTENER, *(listener.name for listener in listeners)}
        if len(names) < len(listeners) + 2:
            raise ValueError(
                "each listener needs a name of its own, "
                f"other than {DEFAULT_LISTENER} and {TLS_LISTENER}"
            )
        return listeners

    def show(self, value: list[NamedListener]) -> str:
        return ",".join(f"{name}:{port}={_show(announced)}" for name, port, announced in value)


def _split(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _address(text: str) -> Address:
    match = _ADDRESS.fullmatch(text)
    if match is None:
        raise ValueError(f"{text!r} is not host:port")
    return Address(HostName().parse(match[1] or match[2]), _port(match[3]))


def _port(text: str) -> int:
    try:
        return Integer(1, 65535).parse(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a port from 1 to 65535") from None


def _show(address: Address) -> str:
    return join_address(address.host, address.port)


def _fixed(name: str, kind: Kind[T], default: str, summary: str) -> Setting[T]:
    return Setting(name, kind, default, summary, mutable=False)


_ANY_PORT = Integer(0, 65535)

SEEDS = _fixed("seeds", Seeds(), "", "The client addresses of the nodes to find the cluster by.")
SHARDS = _fixed(
    "shards", Integer(0, 16384), "0", "How many shards to form; 0 for as many as the seeds fill."
)
REPLICAS = _fixed(
    "replicas", Integer(0, 100), "1", "How many replicas each shard gets, if there are the seeds."
)
NODE_TIMEOUT = _fixed(
    "cluster-node-timeout",
    Integer(50, 3_600_000),
    "1000",
    "After how many milliseconds of silence a node counts as failed.",
)
BUS_PORT = _fixed("cluster-port", _ANY_PORT, "0", "The port of the bus; 0 for `port` + 10000.")
ANNOUNCE_IP = _fixed(
    "cluster-announce-ip", HostName(), "", "The address that clients and nodes are sent to."
)
ANNOUNCE_HOSTNAME = _fixed(
    "cluster-announce-hostname", HostName(), "", "A name that clients are sent to instead."
)
ANNOUNCE_PORT = _fixed(
    "cluster-announce-port", _ANY_PORT, "0", "The port that clients are sent to; 0 for `port`."
)
ANNOUNCE_TLS_PORT = _fixed(
    "cluster-announce-tls-port", _ANY_PORT, "0", "The same for TLS clients; 0 for `tls-port`."
)
ANNOUNCE_BUS_HOST = _fixed(
    "cluster-announce-bus-host", HostName(), "", "An address that nodes are sent to instead."
)
ANNOUNCE_BUS_PORT = _fixed(
    "cluster-announce-bus-port", _ANY_PORT, "0", "The port that nodes are sent to; 0 for the bus's."
)
LISTENERS = _fixed(
    "cluster-listeners",
    NamedListeners(),
    "",
    "More client ports, each with an address that its clients are sent to.",
)
NODE_NAME = _fixed(
    "cluster-announce-human-nodename",
    HostName(),
    "",
    "What `slotwise status` and `slotwise cluster` call this node; the host name if empty.",
)
REJOIN = _fixed(
    "cluster-rejoin",
    YesNo(),
    "no",
    "Whether a removed node that is started again sets its files aside and joins as a new one.",
)
PLACEMENT_HOST = _fixed(
    "cluster-host", Text(), "", "The machine or zone that this node is on; the host name if empty."
)
