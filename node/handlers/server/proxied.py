"""PROXY: what a proxy asks of a node on its clients' behalf.

A connection first proves the cluster's secret. It may then watch the map, or become a stream that
carries its clients' requests.
"""

import hmac
import secrets

import msgspec

from slotwise.cluster.config import SettingEntry
from slotwise.node.access.keyring import MOST_KEYS
from slotwise.node.access.secret import proxy_proof
from slotwise.node.access.updates import Update
from slotwise.node.commands import table
from slotwise.node.commands.arguments import as_int, syntax_error
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import common_of, node_of
from slotwise.node.handlers.server.cluster import NO_CLUSTER_SUPPORT, topology_of
from slotwise.node.handlers.server.config import parse_values, set_values
from slotwise.node.handlers.server.help import declare_help
from slotwise.node.proxied.client import ProxiedClient
from slotwise.node.storage.barrier import LOADING
from slotwise.node.wire.errors import CommandError

family = Family("connection")
family.container("proxy", summary="Requests that a proxy makes for its clients.")
declare_help(family, "proxy")

TRAITS = "noscript no_multi no_auth loading stale fast allow_busy skip_monitor"
NOT_A_PROXY = (
    "NOPERM Only a proxy that has proved the cluster's secret may send this."
    " One of release 0.1 must be upgraded."
)
_OTHER_CLUSTER = (
    "ERR This node belongs to another cluster than the one that the proxy has served."
    " Restart the proxy to serve this one."
)
_NO_PROOF = (
    "WRONGPASS The proxy lacks the cluster's secret. Give it the nodes' cluster-secret, or if they"
    " have none, the file cluster.secret from a node's directory as its cluster-secret-file."
)


@family.command(
    "proxy|challenge cluster-id",
    3,
    f"{TRAITS} nondeterministic_output",
    summary="A nonce for PROXY PROVE, unless the node is of another cluster.",
)
def challenge(client: Client, args: list[bytes]) -> None:
    topology = node_of(client).topology
    cluster = topology.map or topology.last_known
    if args[2] and cluster is None:
        raise LOADING.again()
    if args[2] and cluster is not None and args[2] != cluster.cluster_id.encode():
        raise CommandError(_OTHER_CLUSTER)
    nonce = node_of(client).proofs.challenges[client] = secrets.token_bytes(16)
    client.reply.bulk(nonce)


@family.command(
    "proxy|prove proof ...",
    -3,
    f"{TRAITS} skip_slowlog",
    summary="Prove the cluster's secret, by an HMAC of the nonce.",
)
def prove(client: Client, args: list[bytes]) -> None:
    proofs, keyring = node_of(client).proofs, node_of(client).keyring
    nonce = proofs.challenges.pop(client, None)
    if nonce is None or len(args) > MOST_KEYS:
        raise CommandError(NOT_A_PROXY)
    expected = [proxy_proof(key, nonce) for key in keyring.for_proxies()]
    if not any(hmac.compare_digest(given, each) for given in args[2:] for each in expected):
        may_hear_more = keyring.is_stale and not keyring.configured
        raise LOADING.again() if may_hear_more else CommandError(_NO_PROOF)
    proofs.proved.add(client)
    client.reply.ok()


@family.command(
    "proxy|watch", 2, TRAITS, summary="Like CLUSTER WATCHMAP, with the users and settings."
)
def watch(client: Client, args: list[bytes]) -> None:
    _require_proof(client)
    topology_of(client).watch(client, is_proxy=True)


@family.command(
    "proxy|inspect <INFO | NODES | SHARDS>",
    3,
    f"{TRAITS} nondeterministic_output",
    summary="That subcommand of CLUSTER, for a launcher, which may not know the passwords.",
)
def inspect(client: Client, args: list[bytes]) -> None:
    _require_proof(client)
    if args[2].lower() not in (b"info", b"nodes", b"shards"):
        raise syntax_error()
    request = [b"cluster", args[2]]
    client.engine.dispatcher.call(client, table.lookup(request), request)


@family.command(
    "proxy|ready",
    2,
    TRAITS.replace("loading ", ""),
    summary="A launcher's PING. It fails while the node is loading.",
)
def ready(client: Client, args: list[bytes]) -> None:
    _require_proof(client)
    node_of(client).access.check_current()
    client.reply.ok()


@family.command(
    "proxy|stream",
    2,
    TRAITS.replace("loading ", ""),
    summary="Make this connection a stream of batches, once the node knows all its users.",
)
def stream(client: Client, args: list[bytes]) -> None:
    _require_proof(client)
    node = node_of(client)
    if node.cluster is None:
        raise CommandError(NO_CLUSTER_SUPPORT)
    node.access.check_current()
    node.cluster.proxy_streams.accept(client)
    client.reply.ok()


@family.command(
    "proxy|unblock client-id [<TIMEOUT | ERROR>]",
    -3,
    TRAITS,
    summary="CLIENT UNBLOCK, by the id that another client of this stream has at its proxy.",
)
def unblock(client: Client, args: list[bytes]) -> None:
    if not isinstance(client, ProxiedClient):
        raise CommandError(NOT_A_PROXY)
    other = client.stream_of.clients.get(as_int(args[2]))
    request = [b"client", b"unblock", b"%d" % (other.id if other else 0), *args[3:]]
    client.engine.dispatcher.call(client, table.lookup(request), request)


@family.command(
    "proxy|configure proxy-settings [<setting value> ...]",
    -3,
    f"{TRAITS.replace('fast allow_busy ', '')} skip_slowlog",
    summary="CONFIG SET for the whole cluster. Gives the map that has the change.",
)
def configure(client: Client, args: list[bytes]) -> None:
    _require_proxied(client)
    engine = client.engine
    _require_permission(client, [b"config", b"set", b"", b""])
    values = parse_values(engine.config, args[3:])
    try:
        for_proxies = msgspec.msgpack.decode(args[2], type=dict[str, SettingEntry])
    except ValueError:
        raise syntax_error() from None
    for_nodes = common_of(client).overlay.entries(values)

    def reply() -> None:
        cluster = node_of(client).topology.map
        client.reply.bulk_or_null(cluster.encode() if cluster else None)

    update = Update(node_settings=for_nodes, proxy_settings=for_proxies)
    set_values(client, args, values, update, reply)


@family.command(
    "proxy|check command [value ...]",
    -3,
    TRAITS,
    summary="Fail as the command would if the user may not run it.",
)
def check(client: Client, args: list[bytes]) -> None:
    _require_proxied(client)
    _require_permission(client, args[2:])
    node_of(client).monitors.show(client, table.lookup(args[2:]), args[2:])
    client.reply.ok()


@family.command(
    "proxy|script script",
    3,
    "noscript no_multi no_auth stale may_replicate skip_monitor",
    summary="Cache a script as EVAL does, if the user could load it in any way.",
)
def script(client: Client, args: list[bytes]) -> None:
    _require_proxied(client)
    source, cache = args[2], node_of(client).scripts
    ways = [[b"eval", source, b"0"], [b"eval_ro", source, b"0"], [b"script", b"load", source]]
    if not any(client.engine.dispatcher.permits(client, table.lookup(way), way) for way in ways):
        raise CommandError("NOPERM This user has no permissions to load scripts")
    if source not in cache.by_source:
        cache.load_evictable(client, source, [])
    client.reply.ok()


@family.command(
    "proxy|epoch",
    2,
    f"{TRAITS} nondeterministic_output",
    summary="The epoch of the map that this node goes by, or -1.",
)
def epoch(client: Client, args: list[bytes]) -> None:
    _require_proxied(client)
    cluster = node_of(client).topology.map
    client.reply.integer(cluster.epoch if cluster else -1)


def _require_proxied(client: Client) -> None:
    if not client.proxied:
        raise CommandError(NOT_A_PROXY)


def _require_proof(client: Client) -> None:
    if client not in node_of(client).proofs.proved:
        raise CommandError(NOT_A_PROXY)


def _require_permission(client: Client, args: list[bytes]) -> None:
    command, dispatcher = table.lookup(args), client.engine.dispatcher
    if not command.takes(len(args)):
        raise table.wrong_arity(command.name)
    if not dispatcher.permits(client, command, args):
        dispatcher.admit(client, command, args)
