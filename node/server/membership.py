"""Gives a cluster node its real bus, files and randomness."""

import logging
from random import SystemRandom
from typing import Final

import trio

from slotwise.node.access.keyring import Keyring
from slotwise.node.clustering import identity, settings
from slotwise.node.clustering.state_file import StateFile
from slotwise.node.config.settings import Config
from slotwise.node.network.bus.bus import Bus
from slotwise.node.network.transport import Transport
from slotwise.node.replication.context import Pace
from slotwise.node.server.build import Membership
from slotwise.node.server.rejoining import set_aside
from slotwise.node.storage.threads import ThreadWorker
from slotwise.node.system.disk import Disk

log: Final = logging.getLogger(__name__)

_SHORTEST_DIAL_SECONDS: Final = 1.0


async def real_membership(
    config: Config, disk: Disk, transport: Transport, tasks: trio.Nursery
) -> Membership:
    """Before the reactor runs."""
    random = SystemRandom()
    identity.require_secret_beyond_loopback(config)
    file = StateFile(disk, ThreadWorker(transport.reactor))
    state = file.load(random)
    if config[settings.REJOIN] and state.has_left:
        set_aside(disk, config, state.node_id)
        state = file.load(random)
    me = await identity.describe_self(config, state.node_id)

    def open_bus(keyring: Keyring) -> Bus:
        identity.require_keys(keyring)
        dial_timeout = max(config[settings.NODE_TIMEOUT] / 1000, _SHORTEST_DIAL_SECONDS)
        bus = Bus(transport, tasks, me.id, keyring.for_nodes, dial_timeout)
        transport.listen_for_nodes(identity.bus_port_of(config), bus.accept)
        log.info("This is node %s, with its bus at %s", me.id, me.bus)
        if state.committed is None and not config[settings.SEEDS]:
            log.warning("No seeds are set, so this node waits for CLUSTER MEET or ADDSLOTS")
        return bus

    return Membership(me, state, file, open_bus, random, Pace())
