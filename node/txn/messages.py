"""The messages between a transaction's coordinator and its participants.

A message's tag is its class name, and its fields are sent by position.
"""

from enum import IntEnum
from typing import Final, NamedTuple

from msgspec import Struct

from slotwise.cluster.map import ClusterMap, Shard, SlotRanges
from slotwise.node.store.effects import Effect


class Action(IntEnum):
    RUN = 0
    # Only run the shard's guards on the command.
    ADMIT = 1
    FETCH = 2
    # Run the command with `key_copies` in place of other shards' keys, then undo it.
    DRY_RUN = 3
    PUT = 4
    WATCH = 5
    CHECK_WATCH = 6
    # Like FETCH, but of a large value it gives only the type.
    COPY = 7


# A step's flags.
RESP3: Final = 1 << 0
SCRIPTED: Final = 1 << 1
# The client sent this command itself, so the shard's guards must check it.
GUARDED: Final = 1 << 2
MAY_EXCEED_MEMORY: Final = 1 << 3
NO_TOUCH: Final = 1 << 4
MAY_BLOCK: Final = 1 << 5
# For a FETCH: only whether the keys exist matters.
EXISTS_ONLY: Final = 1 << 6
# Other requests come before its own in the transaction.
NOT_FIRST: Final = 1 << 7


class KeyCopy(Struct, array_like=True, gc=False):
    """A key's value and expiry, as sent between shards."""

    db: int
    key: bytes
    # As DUMP gives it; None if there is no such key.
    payload: bytes | None = None
    deadline: int = 0
    # The class and name of each keyspace event to publish when it is stored.
    events: tuple[tuple[int, bytes], ...] = ()
    # Its LRU or LFU stamp. That is all that goes back of a copy that was only read.
    stamp: int | None = None
    is_only_read: bool = False
    # The type of a value that stays at its owner. Any payload then only stands in for it.
    large_type: bytes = b""


class Step(Struct, array_like=True, gc=False):
    action: Action
    db: int
    user: bytes
    flags: int
    args: list[bytes]
    key_copies: tuple[KeyCopy, ...] = ()
    # The client's address and name, for SLOWLOG and ACL LOG.
    peer: str = ""
    name: bytes = b""


class StepResult(Struct, array_like=True, gc=False):
    """The result of a FETCH, a COPY or a DRY_RUN."""

    reply: bytes = b""
    # The keys that were fetched, or that the command would change.
    key_copies: tuple[KeyCopy, ...] = ()
    # Every database number and key that the command looked up.
    touched: tuple[tuple[int, bytes], ...] = ()
    # If the command would block: what to run once woken, and for how many ms (0 is for ever).
    retry_args: tuple[bytes, ...] = ()
    timeout_ms: int = 0


class Locking(IntEnum):
    TRY = 1
    WAIT = 2
    # Take the keys that are free, and name the others. The only steps are COPYs.
    SOME = 3


class Phase(IntEnum):
    MORE = 0
    # Another shard may still be taking locks. A shard that has written logs a prepare record. One
    # that has only read keeps its locks until a CONFIRM.
    PREPARE = 1
    # The last round, after the others took their locks. A read-only shard releases its own.
    CONFIRM = 2


class AttemptStatus(IntEnum):
    DONE = 0
    CONFLICT = 1
    UNAVAILABLE = 2
    REFUSED = 3
    WATCH_BROKEN = 4
    CANCELLED = 5
    # Like REFUSED, but the client may send the request again.
    TRY_AGAIN = 6


class AttemptFailed(Exception):
    """Ends an attempt at a transaction, with nothing changed."""

    def __init__(self, status: AttemptStatus, message: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.message = message


class _TxnMessage(Struct, array_like=True, tag=True, gc=False):
    pass


class Work(_TxnMessage):
    """One round of a transaction on one shard: take locks, then run steps."""

    id: str
    is_first: bool
    locking: Locking
    phase: Phase
    keys: list[bytes]
    # To lock the whole shard: the slots that the coordinator takes it to have.
    slots: SlotRanges | None
    steps: list[Step]
    # The time for expiry on every shard, in Unix ms.
    now: int


class WorkResult(_TxnMessage):
    """After the last round this is the shard's vote, sent only once its log is committed."""

    id: str
    status: AttemptStatus
    results: list[bytes | StepResult]
    has_written: bool = False
    error: bytes = b""
    # The keys that it could not lock.
    refused: list[bytes] = []
    # In the vote of a shard that has only read: its log's term and end, for the change stream.
    read_at: tuple[int, int] | None = None
    has_waited: bool = False
    # The keys that it has just locked, and that its own clients are blocked on.
    awaited: list[bytes] = []


class Commit(_TxnMessage):
    id: str


class Abort(_TxnMessage):
    id: str


class CommitAck(_TxnMessage):
    id: str
    shard: str


class Ask(_TxnMessage):
    """A participant's query for the outcome. Answered with Commit, Abort or Running."""

    id: str


class Running(_TxnMessage):
    id: str


class Overdue(_TxnMessage):
    """Its script has run for too long, so whoever waits for its locks gets this error."""

    id: str
    error: str


class Inquire(_TxnMessage):
    """Asks a shard of a one-shot transaction. Answered with Commit, Abort or StillPrepared."""

    id: str
    shard: str


class StillPrepared(_TxnMessage):
    id: str
    shard: str


class Unwatch(_TxnMessage):
    watcher: bytes


class Listen(_TxnMessage):
    """Start or stop sending Wake for a key."""

    db: int
    key: bytes
    is_on: bool


class Wake(_TxnMessage):
    db: int
    key: bytes
    may_exist: bool


_Outcomes = Commit | Abort | CommitAck | Ask | Running | Inquire | StillPrepared
Message = Work | WorkResult | _Outcomes | Overdue | Unwatch | Listen | Wake


class Prepared(Struct, array_like=True):
    """A participant's prepare record: its locks, and the effects to apply on commit."""

    keys: list[bytes]
    everything: bool
    effects: list[Effect]
    # Only for a one-shot transaction: its other shards, and the replies of this one's slice.
    others: list[str] = []
    replies: list[list[bytes]] = []


class Origin(NamedTuple):
    """The coordinator, as named in a transaction's id."""

    cluster: str
    epoch: int
    shard: str
    term: int

    @staticmethod
    def of(transaction: str) -> "Origin":
        cluster, epoch, shard, term, _ = transaction.split(":")
        return Origin(cluster, int(epoch), shard, int(term))

    def is_gone_from(self, cluster: ClusterMap) -> bool:
        """A map older than the transaction proves nothing: it may predate the shard."""
        is_foreign = not cluster.cluster_id.startswith(self.cluster)
        return is_foreign or (cluster.epoch >= self.epoch and cluster.shard(self.shard) is None)


def transaction_id(cluster: ClusterMap, shard: Shard, number: int) -> str:
    return f"{cluster.cluster_id[:8]}:{cluster.epoch}:{shard.id}:{shard.term}:{number}"
