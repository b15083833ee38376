"""The messages between the source and the target of a round. The source dials."""

from enum import IntEnum

from msgspec import Struct

from slotwise.cluster.map import Count
from slotwise.cluster.moves import Round


class Content(IntEnum):
    SNAPSHOT = 0
    # Effects on the slots since the snapshot.
    TAIL = 1
    # Effects that are not on keys; see `ShardMetadata`.
    METADATA = 2


class _MoveMessage(Struct, frozen=True, array_like=True):
    pass


class Begin(_MoveMessage, frozen=True, tag=0):
    round: Round
    # The source's map, which the target may not have yet.
    epoch: Count


class MovePiece(_MoveMessage, frozen=True, tag=1):
    content: Content
    data: bytes
    # Whether it ends a batch of effects.
    is_last: bool


class Seal(_MoveMessage, frozen=True, tag=2):
    """The source has paused the slots and sent everything. Once acknowledged, they may flip."""

    # For the change stream: the term and end of the source's log, and until when it is followed.
    term: Count = 0
    end: Count = 0
    followed_until: Count = 0


class Unseal(_MoveMessage, frozen=True, tag=3):
    """Cancels a Seal that was not confirmed in time. The source serves the slots again."""


class MoveAck(_MoveMessage, frozen=True, tag=4):
    """The target's shard has committed this many of the link's messages."""

    count: Count


Message = Begin | MovePiece | Seal | Unseal | MoveAck
