"""CLUSTER SLOTS, SHARDS and NODES, from which clients learn where to send their requests."""

from functools import partial

from slotwise.cluster.ranges import words_of
from slotwise.node.clustering import views
from slotwise.node.clustering.map_replies import NODES, SHARDS, SLOTS
from slotwise.node.clustering.successors import SuccessorWaits
from slotwise.node.commands import table
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.engine.interfaces import Wait
from slotwise.node.handlers.context import node_of
from slotwise.node.handlers.server.cluster import VIEW, listener_of, member_of, topology_of
from slotwise.node.wire.errors import encoded

family = Family("cluster")


class _UntilSuccessor(Wait):
    def __init__(self, waits: SuccessorWaits) -> None:
        super().__init__(False)
        self._waits = waits

    def forget(self, client: Client) -> None:
        self._waits.forget(client)


@family.command("cluster|slots", 2, VIEW, summary="List the slot ranges and their nodes.")
def slots(client: Client, args: list[bytes]) -> None:
    _show_when_settled(client, args, SLOTS)


@family.command("cluster|shards", 2, VIEW, summary="List the shards with their slots and nodes.")
def shards(client: Client, args: list[bytes]) -> None:
    _show_when_settled(client, args, SHARDS)


@family.command("cluster|nodes", 2, VIEW, summary="Describe every node, one to a line.")
def nodes(client: Client, args: list[bytes]) -> None:
    _show_when_settled(client, args, NODES)


def _show_when_settled(client: Client, args: list[bytes], kind: bytes) -> None:
    services = node_of(client).cluster
    if services and client.may_block and not (client.muted or client.engine.busy):
        client.engine.park(client, _UntilSuccessor(services.successors))
        services.successors.hold(client, partial(_run_at_once, client, args))
    else:
        _show(client, kind)


def _run_at_once(client: Client, args: list[bytes]) -> None:
    engine = client.engine
    engine.unpark(client)
    client.may_block = False
    engine.dispatcher.run(client, table.lookup(args), args)
    client.may_block = True
    engine.resume(client)


def _show(client: Client, kind: bytes) -> None:
    topology, services = topology_of(client), node_of(client).cluster
    cluster, me = topology.map or topology.last_known, topology.my_id
    if kind == NODES and not (cluster and me in cluster.members):
        claims = words_of(services.control.claims if services else ())
        line = views.node_line(member_of(client), None, listener_of(client), me)
        client.reply.verbatim(encoded(" ".join([line, *claims]) + "\n"))
    elif cluster is None:
        client.reply.array(0)
    else:
        offsets = services.replication_admin.known_offsets() if services and kind == SHARDS else {}
        reply = topology.replies.reply(client, kind, cluster, listener_of(client), me, offsets)
        client.reply.raw(reply)
