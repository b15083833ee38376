"""The control plane's messages: Raft's, map distribution, and founding."""

from msgspec import Struct

from slotwise.cluster import changes, config_changes, moves
from slotwise.cluster.delta import MapDelta
from slotwise.cluster.map import ClusterMap, Count, Member, NodeId
from slotwise.cluster.orders import AnyOrder, AutoBalance

AnyChange = (
    changes.AddInSync
    | changes.DropInSync
    | changes.HandOver
    | changes.Promote
    | changes.TakeOver
    | changes.Announce
    | changes.Join
    | changes.Forget
    | config_changes.ReportUsers
    | config_changes.Reconfigure
    | moves.Flip
    | moves.Abandon
    | moves.Dissolve
    | moves.Discharge
    | AnyOrder
    | AutoBalance
)

# The Raft term and the epoch of an entry. The greater stamp is the more recent entry.
Stamp = tuple[Count, Count]


class LogEntry(Struct, frozen=True):
    """A map as a leader proposed it. The latest entry stands for the whole Raft log."""

    term: Count
    map: ClusterMap

    @property
    def stamp(self) -> Stamp:
        return self.term, self.map.epoch


class Tagged(Struct, frozen=True, tag=True):
    pass


class Heartbeat(Tagged, frozen=True):
    """A heartbeat, the answer to one, and the acknowledgement of an entry."""

    term: Count
    leads: bool
    epoch: Count
    durable: Stamp
    wants_answer: bool
    # In a heartbeat or its answer: the nodes whose companions are vouching to the sender.
    busy: tuple[NodeId, ...] = ()


class VoteRequest(Tagged, frozen=True):
    term: Count
    stamp: Stamp
    # A pre-vote asks whether a vote would be granted, and changes nobody's term.
    trial: bool


class Vote(Tagged, frozen=True):
    term: Count
    trial: bool
    granted: bool


class Append(Tagged, frozen=True):
    entry: LogEntry


class Propose(Tagged, frozen=True):
    change: AnyChange


class Fetch(Tagged, frozen=True):
    """Asks for the whole committed map."""


class Committed(Tagged, frozen=True):
    map: ClusterMap


class Advanced(Tagged, frozen=True):
    """A commit, as its difference from the one before."""

    delta: MapDelta


class Offer(Tagged, frozen=True):
    """A blank node tells the founder that it is there, and what it was told to form."""

    member: Member
    plan: str
    # Whether it brings keys, from a dump.rdb or a standalone run.
    has_data: bool = False


class Meet(Tagged, frozen=True):
    """An operator wants the two in one cluster. If neither has one, the receiver founds it."""


Message = (
    Heartbeat | VoteRequest | Vote | Append | Propose | Fetch | Committed | Advanced | Offer | Meet
)


class Envelope(Struct, frozen=True, array_like=True):
    # Empty from a blank node. A link can outlive its ends' blankness, so each message has it.
    cluster_id: str
    message: Message
