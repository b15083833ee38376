"""Derives this node's addresses and the cluster to form from the settings, and checks its
secret."""

import ipaddress
import secrets
import socket
import time

import trio

from slotwise.cluster.founding import Plan
from slotwise.cluster.map import DEFAULT_LISTENER, Address, Member
from slotwise.node.access.keyring import Keyring
from slotwise.node.access.secret import configured_secret
from slotwise.node.clustering import settings
from slotwise.node.clustering.client_ports import secure_name
from slotwise.node.config.general import BIND, PORT, WILDCARD_LOOPBACKS
from slotwise.node.config.settings import Config, ConfigError
from slotwise.node.network.lookup import NO_ANSWER, addresses_of
from slotwise.node.network.tls.settings import TLS_CLUSTER, TLS_PORT, is_tls_only
from slotwise.node.system.outage_log import OutageLog

_SET_A_SECRET = "set cluster-secret-file, SLOTWISE_CLUSTER_SECRET or cluster-secret"
_RESOLVE_RETRY_SECONDS = 0.2
_LOOKUP_SECONDS = 1.0


def plan_of(config: Config) -> Plan:
    """Unstated numbers follow from the seeds: one replica each if the seeds suffice for that."""
    seeds = tuple(sorted({seed.bus for seed in config[settings.SEEDS]}))
    shards, replicas = config[settings.SHARDS], config[settings.REPLICAS]
    if not config.is_given(settings.REPLICAS):
        if len(seeds) < 2 * max(shards, 1):
            replicas = 0
        elif not shards and len(seeds) == 3:
            replicas = 2
    return Plan(seeds, shards or max(1, len(seeds) // (replicas + 1)), replicas)


def bus_port_of(config: Config) -> int:
    base = (config[TLS_CLUSTER] and config[TLS_PORT]) or config[PORT] or config[TLS_PORT]
    port = config[settings.BUS_PORT] or base + settings.BUS_PORT_OFFSET
    if port > 65535:
        raise ConfigError(f"port {base} leaves no room for the bus; set cluster-port")
    return port


def require_secret_beyond_loopback(config: Config) -> None:
    if not configured_secret(config) and not all(map(_is_loopback, _bound_hosts(config))):
        raise ConfigError(f"a bus beyond loopback needs a secret: {_SET_A_SECRET}")


def require_keys(keyring: Keyring) -> None:
    if not keyring.for_nodes(True):
        raise ConfigError(
            f"the bus needs a secret, as no user may run ACL SETUSER: {_SET_A_SECRET}"
        )


async def describe_self(config: Config, node_id: str) -> Member:
    host = config[settings.ANNOUNCE_IP] or await _own_address(config)
    listeners = _listeners(config, config[settings.ANNOUNCE_HOSTNAME] or host)
    bus = Address(
        config[settings.ANNOUNCE_BUS_HOST] or host,
        config[settings.ANNOUNCE_BUS_PORT] or bus_port_of(config),
    )
    machine = config[settings.PLACEMENT_HOST] or socket.gethostname()
    name = config[settings.NODE_NAME] or socket.gethostname()
    return Member(node_id, bus, listeners, machine, boot=1 + secrets.randbits(61), name=name)


def _listeners(config: Config, host: str) -> dict[str, Address]:
    tls_port = config[settings.ANNOUNCE_TLS_PORT] or config[TLS_PORT]
    if not config[PORT] and not config[TLS_PORT]:
        raise ConfigError("a cluster node needs port or tls-port")
    port = (config[settings.ANNOUNCE_PORT] or config[PORT]) if config[PORT] else tls_port
    listeners = {DEFAULT_LISTENER: Address(host, port)}
    listeners |= {listener.name: listener.announced for listener in config[settings.LISTENERS]}
    if is_tls_only(config):
        listeners = {secure_name(name): address for name, address in listeners.items()} | listeners
    elif config[TLS_PORT]:
        listeners[secure_name(DEFAULT_LISTENER)] = Address(host, tls_port)
    return listeners


def _bound_hosts(config: Config) -> list[str]:
    return [entry.removeprefix("-") for entry in config[BIND]]


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


async def _own_address(config: Config) -> str:
    host = min(_bound_hosts(config), key=_is_loopback, default="localhost")
    if host not in WILDCARD_LOOPBACKS:
        return host
    seeds = [seed.bus for seed in config[settings.SEEDS]]
    if not seeds:
        return socket.gethostname()
    outages = OutageLog(time.monotonic, "learn this node's own address from the seed")
    while not (found := await _address_towards(seeds, outages)):
        await trio.sleep(_RESOLVE_RETRY_SECONDS)
    return found


async def _address_towards(seeds: list[Address], outages: OutageLog) -> str:
    """The address that the kernel would send from. Empty if no seed has a route yet."""
    found: dict[Address, str] = {}

    async def try_seed(seed: Address) -> None:
        reason = NO_ANSWER
        with trio.move_on_after(_LOOKUP_SECONDS):
            try:
                found[seed] = _source_address((await addresses_of(seed.host))[0], seed.port)
                return
            except OSError as error:
                reason = str(error.strerror)
        outages.failed(seed.host, reason)

    async with trio.open_nursery() as lookups:
        for seed in seeds:
            lookups.start_soon(try_seed, seed)
    return min((found[seed] for seed in seeds if seed in found), key=_is_loopback, default="")


def _source_address(destination: str, port: int) -> str:
    """Connecting a UDP socket sends nothing."""
    family = socket.AF_INET6 if ":" in destination else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((destination, port))
        return str(probe.getsockname()[0])
