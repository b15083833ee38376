"""Gives a cluster node its real bus, files and randomness."""

import logging
from random import SystemRandom
from typing import Final

import trio

from slotwise.node.access.keyring import Keyring
from slotwise.node.bus.bus import Bus
from slotwise.node.clustering import identity, settings
from slotwise.node.clustering.node import ClusterNode
from slotwise.node.clustering.relay import BusRelay
from slotwise.node.clustering.state_file import StateFile
from slotwise.node.pubsub.broker import Broker
from slotwise.node.replication.context import Pace
from slotwise.node.storage.storage import Storage
from slotwise.node.storage.threads import ThreadWorker
from slotwise.node.transport import Transport

log: Final = logging.getLogger(__name__)

_SHORTEST_DIAL_SECONDS: Final = 1.0


async def start_cluster_node(
    storage: Storage, transport: Transport, tasks: trio.Nursery
) -> ClusterNode:
    """Before the reactor runs. The caller makes the result's `finish_turn` a turn ender."""
    engine, random = storage.writer.engine, SystemRandom()
    config = engine.config
    keyring = engine.part(Keyring)
    identity.check_secret(config, keyring)
    file = StateFile(storage.directory.disk, ThreadWorker(transport.reactor))
    state = file.load(random)
    me = await identity.describe_self(config, state.node_id)
    patience = max(config[settings.NODE_TIMEOUT] / 1000, _SHORTEST_DIAL_SECONDS)
    bus = Bus(transport, tasks, me.id, keyring.for_nodes, patience)
    node = ClusterNode(engine, storage, bus, me, state, file, random, Pace())
    engine.part(Broker).relay = BusRelay(node.topology, bus)
    transport.listen_for_nodes(identity.bus_port_of(config), bus.accept)
    log.info("This is node %s, with its bus at %s", me.id, me.bus)
    if state.committed is None and not config[settings.SEEDS]:
        log.warning("No seeds are set, so this node waits for CLUSTER MEET or ADDSLOTS")
    return node
