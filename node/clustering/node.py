"""A whole cluster node without its I/O. The server and the simulator both drive this."""

from random import Random

from slotwise.cluster.map import Member
from slotwise.cluster.state import SavedState
from slotwise.node.clustering.agenda import Agenda
from slotwise.node.clustering.channel import Network
from slotwise.node.clustering.config_service import ConfigService
from slotwise.node.clustering.host import ControlHost
from slotwise.node.clustering.state_file import StateFile
from slotwise.node.clustering.topology import Topology
from slotwise.node.commands.server.cluster_changes import Stewarded
from slotwise.node.commands.server.replication import Replicated
from slotwise.node.engine.engine import Engine
from slotwise.node.moves.mover import Mover
from slotwise.node.moves.steward import Steward
from slotwise.node.replication.context import Context, Pace
from slotwise.node.replication.operator import Operator
from slotwise.node.replication.replication import Replication
from slotwise.node.storage.storage import Storage
from slotwise.node.txn.service import Transactions


class ClusterNode:
    """Make it before the engine's first turn, and call its `finish_turn` in place of the
    engine's. Time is the engine's clock; disks and threads are the storage's and the file's."""

    def __init__(
        self,
        engine: Engine,
        storage: Storage,
        network: Network,
        me: Member,
        state: SavedState,
        file: StateFile,
        random: Random,
        pace: Pace,
    ) -> None:
        self.engine = engine
        self.storage = storage
        self.network = network
        self.agenda = agenda = Agenda(engine)
        self.topology = engine.part(Topology)
        self._host = ControlHost(self.topology, agenda, network, me, state, file, random)
        self.control = self._host.control
        disk = storage.directory.disk
        self.config_service = ConfigService(engine, self.control, agenda, network, disk, random)
        self.replication = Replication(Context(storage, self.control, agenda, network, pace))
        engine.part(Replicated).operator = Operator(self.replication)
        self.transactions = Transactions(storage.writer, agenda, network, self.control.is_busy)
        self.replication.listeners += [self.transactions, self.config_service]
        self.mover = Mover(self.replication, self.transactions, network)
        steward = Steward(self.replication.context, self.transactions, self._host.start_afresh)
        engine.part(Stewarded).steward = steward
        if state.committed is None:
            storage.writer.listeners.append(self._start_once_loaded)
        else:
            self.replication.door.hold_until_settled()
            self._host.start()

    def finish_turn(self) -> float:
        """After each batch of input. Returns the seconds until it must be called again."""
        if self.engine.busy:
            return self.engine.finish_turn()
        self.agenda.run()
        return min(self.engine.finish_turn(), self.agenda.delay())

    def is_gathering(self) -> bool:
        return self.engine.is_gathering() and not self.agenda.has_events()

    def _start_once_loaded(self) -> None:
        """A new node joins only once it has a log, so a member without one has lost it."""
        writer = self.storage.writer
        if writer.log is not None:
            start = self._start_once_loaded
            writer.listeners = [each for each in writer.listeners if each != start]
            if writer.end and not self.control.is_bare:
                self.control.declare_data()
            self._host.start()
