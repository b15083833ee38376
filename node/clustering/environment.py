"""The control plane's `Environment` in a node: the scheduler, the bus and the state file."""

import logging
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Final

from msgspec.structs import replace

from slotwise.cluster.control import Control
from slotwise.cluster.detector import BEATS_PER_TIMEOUT
from slotwise.cluster.founding import random_id
from slotwise.cluster.map import Address, ClusterMap, Member
from slotwise.cluster.messages import Envelope
from slotwise.cluster.state import SavedState
from slotwise.node.clustering.channel import Channel, Network, PeerLink
from slotwise.node.clustering.identity import plan_of
from slotwise.node.clustering.settings import NODE_TIMEOUT
from slotwise.node.clustering.state_file import StateFile
from slotwise.node.clustering.topology import Topology
from slotwise.node.clustering.vouching import Vouching
from slotwise.node.network.bus.connection import DEFAULT_FRAME_LIMIT
from slotwise.node.network.bus.handshake import CONTROL_CHANNEL
from slotwise.node.system.scheduler import Scheduler

log: Final = logging.getLogger(__name__)

_SAVE_RETRY_SECONDS: Final = 0.2


class ControlLink:
    def __init__(
        self, link: PeerLink[Envelope], links: dict["ControlLink", None], now: int
    ) -> None:
        self._link = link
        self._links = links
        self._created = now
        links[self] = None

    def send(self, envelope: Envelope) -> None:
        # A peer this far behind is about to be dropped for silence.
        if self._link.backlog < DEFAULT_FRAME_LIMIT:
            self._link.send(envelope)

    def close(self) -> None:
        self._links.pop(self, None)
        self._link.close()

    def describe(self) -> dict[str, object]:
        backlog = self._link.backlog
        return {
            "direction": "to" if self._link.connection.dialled else "from",
            "node": self._link.node,
            "create-time": self._created,
            "events": "rw" if backlog else "r",
            "send-buffer-allocated": backlog,
            "send-buffer-used": backlog,
        }


class NodeEnvironment:
    def __init__(
        self,
        topology: Topology,
        scheduler: Scheduler,
        network: Network,
        me: Member,
        state: SavedState,
        file: StateFile,
        random: Random,
    ) -> None:
        self.now: Callable[[], float] = scheduler.now
        self._topology = topology
        self._scheduler = scheduler
        self._network = network
        self._channel = Channel[Envelope](network, scheduler, CONTROL_CHANNEL, Envelope)
        self._file = file
        self._random = random
        self._links: dict[ControlLink, None] = {}
        self._is_save_failing = False
        config = topology.engine.config
        timeout = config[NODE_TIMEOUT] / 1000
        self.control = Control(me, state, plan_of(config), timeout, self, random)
        interval = timeout / BEATS_PER_TIMEOUT
        self._vouching = Vouching(network, scheduler, interval, self.control.vouched)
        topology.me, topology.last_known = me, state.committed

    def start(self) -> None:
        self._channel.serve(partial(self._open, None))
        self._scheduler.soon(self.control.tick)

    def describe_links(self) -> list[dict[str, object]]:
        return [link.describe() for link in self._links]

    def start_afresh(self) -> None:
        """Become a node with a new id, outside any cluster."""
        for link in list(self._links):
            link.close()
        self._topology.stop_serving(None)
        me = self._topology.me = replace(self.control.me, id=random_id(self._random))
        self._network.cluster_id, self._network.node_id = "", me.id
        self.control.start_afresh(me)
        log.info("This is now node %s, outside any cluster", me.id)

    def set_timer(self, when: float) -> None:
        self._scheduler.at(when, self.control.tick)

    def dial(self, address: Address) -> None:
        failed = partial(self.control.dial_failed, address)
        self._channel.dial_address(address, partial(self._open, address), failed)

    def save(self, state: SavedState) -> None:
        self._file.save(state, partial(self._save_ended, state))

    def check_in(self, watchers: list[Member], is_linked: Callable[[str], bool]) -> None:
        self._vouching.check_in(watchers, is_linked)

    def map_changed(self, cluster: ClusterMap) -> None:
        self._network.cluster_id = cluster.cluster_id
        if self.control.is_current:
            self._topology.follow(cluster)
        else:
            self._topology.stop_serving(cluster)

    def log(self, line: str) -> None:
        log.info("%s", line)

    def _open(self, dialled: Address | None, link: PeerLink[Envelope]) -> None:
        wrapped = ControlLink(link, self._links, self._topology.engine.space.now)
        link.on_message = partial(self.control.receive, wrapped)
        link.on_closed = partial(self._lose, wrapped)
        self.control.link_up(wrapped, link.node, dialled)

    def _lose(self, link: ControlLink) -> None:
        link.close()
        self.control.link_down(link)

    def _save_ended(self, state: SavedState, error: OSError | None) -> None:
        if error is None:
            self._scheduler.soon(self.control.saved)
        else:
            if not self._is_save_failing:
                log.error("Cannot vote until the cluster's state can be saved: %s", error)
            self._scheduler.after(_SAVE_RETRY_SECONDS, partial(self.save, state))
        self._is_save_failing = error is not None
