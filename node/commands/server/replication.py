"""ROLE, CLUSTER FAILOVER and replication's part of INFO."""

from __future__ import annotations

from typing import TYPE_CHECKING

from slotwise.node.commands.arguments import syntax_error
from slotwise.node.commands.server.cluster import family, topology_of
from slotwise.node.commands.table import Family
from slotwise.node.config.general import CLUSTER_ENABLED
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.seams import STANDING_PARTS, InfoSections, Part
from slotwise.node.replication.settings import MIN_REPLICAS, TOO_FEW_REPLICAS
from slotwise.node.storage.barrier import Barrier, writes
from slotwise.node.wire.errors import CommandError

if TYPE_CHECKING:
    from slotwise.node.replication.operator import Operator


class Replicated(Part):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        # None outside a cluster.
        self.operator: Operator | None = None
        self._writes = Barrier(engine, writes)
        if not engine.config[CLUSTER_ENABLED]:
            engine.config.watch(MIN_REPLICAS, self._require_replicas)

    def report(self, sections: InfoSections) -> None:
        if self.operator is not None:
            sections["replication"] |= self.operator.info_fields()

    def _require_replicas(self, count: int) -> None:
        """A standalone node has none."""
        if count:
            self._writes.refuse(TOO_FEW_REPLICAS)
        else:
            self._writes.lift()


STANDING_PARTS.append(Replicated)


@Family("server").command(
    "role",
    1,
    "noscript loading stale fast @admin @dangerous",
    summary="Say whether this node is a primary or a replica, with offsets.",
)
def role(client: Client, args: list[bytes]) -> None:
    operator = client.engine.part(Replicated).operator
    client.reply.value(operator.role_reply(client) if operator else ["master", 0, []])


@family.command(
    "cluster|failover [<FORCE | TAKEOVER>]",
    -2,
    "admin stale no_async_loading",
    summary="Make this replica its shard's primary.",
)
def failover(client: Client, args: list[bytes]) -> None:
    topology_of(client)
    options = [arg.lower() for arg in args[2:]]
    operator = client.engine.part(Replicated).operator
    if options not in ([], [b"force"], [b"takeover"]):
        raise syntax_error()
    if operator is None:
        raise CommandError("LOADING The node is starting")
    if options:
        operator.take_shard(may_lose_writes=options == [b"takeover"])
    else:
        operator.ask_for_shard()
    client.reply.ok()
