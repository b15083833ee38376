"""The protocol between a proxy and a shard.

A proxy keeps one stream to each shard, which carries the requests of all its clients. In each turn
it sends at most one batch of items, and the primary answers with frames of events. The node keeps
a `ProxiedClient` for each client that has used the stream.

    item       events
    Resume     whatever the shard has kept, and then Resumed
    Run        Replies, in one piece or several
    Slice      Refused; or Granted if it asked to wait, and then Vote
    Outcome    Ended
    Subscribe  the messages to replay, Subscribed, and from then on pushes

Invariants:
- An event that tells of a write is logged in the same frame as the write's effects, and is kept
  until a batch acknowledges it.
- Resume ends the proxy's earlier connection. So a command that the kept events do not cover has had
  no effect and never will, and may be sent again anywhere.
- The commands of a run take effect in order, and none after one that did not run.
- A client has at most one run on a stream at a time.

Each message is a msgpack array: its tag, and then its fields.
"""

from collections.abc import Callable
from typing import Final

from msgspec import Struct, msgpack

# A frame's length has 32 bits. One reply may take 2 GB.
FRAME_LIMIT: Final = 2**32 - 1


class _Message(Struct, array_like=True, gc=False):
    pass


class Resume(_Message, tag=0):
    proxy: bytes
    # Empty for a stream to one node, whatever its role. Nothing is kept for such a stream.
    shard: str
    # The number of the last kept frame that the proxy has had.
    received: int
    # For how long the shard must keep events while the proxy is away.
    keep_ms: int


class Identity(_Message, tag=1):
    """Opens a client, or changes one that is open."""

    client: int
    is_new: bool
    peer: str
    local: str
    # A user's name and password hash. Empty for a client that has yet to log in.
    login: list[bytes]
    db: int
    resp3: bool
    name: bytes
    touches_keys: bool
    has_hung_up: bool


class Close(_Message, tag=2):
    """Ends a client. Its run, if it has one, goes no further."""

    client: int


class Run(_Message, tag=3):
    number: int
    client: int
    commands: list[list[bytes]]
    # A value of `Client.reach`.
    reach: int
    # For this shard's part of a read: its keys must not have changed since this mark.
    mark: int = 0
    # Unix milliseconds, if the commands must not go by the node's own clock.
    now: int = 0
    # Whether they are pieces of a MULTI or of a command with several keys.
    is_split: bool = False


class Part(_Message):
    """One client's commands in a slice."""

    client: int
    commands: list[list[bytes]]
    is_split: bool
    # For each script among them, what TIME adds to the slice's time. It differs between requests.
    microseconds: list[int]


class Slice(_Message, tag=4):
    """One shard's share of a one-shot transaction. See `txn.one_shots`."""

    number: int
    shards: list[str]
    now: int
    # Whether to wait for locks. The proxy then sends the slices one by one, by shard id.
    waits: bool
    # For how long the proxy waits for a vote before it aborts.
    patience_ms: int
    parts: list[Part]


class Outcome(_Message, tag=5):
    number: int
    is_commit: bool


class Settled(_Message, tag=6):
    """Every shard of this transaction has logged its commit."""

    number: int


class Subscribe(_Message, tag=20):
    """See `proxied.subscriber`."""

    # Each has a kind from `pubsub.broker`, a name, and its number of clients, which may be 0.
    topics: list[tuple[int, bytes, int]]
    # After which messages to replay: for channels and patterns, and by shard channel.
    home_positions: dict[int, int] | None
    shard_positions: dict[bytes, dict[int, int]]


class Retry(_Message, tag=21):
    """These runs were lost, and are sent again from that command. See `pubsub.history`."""

    runs: dict[int, int]


Item = Resume | Identity | Close | Run | Slice | Outcome | Settled | Subscribe | Retry

# How a run stands after some replies.
MORE: Final = 0
# It is over. Any commands that are left did not run, and may be sent again at once.
DONE: Final = 1
# The next command was turned away, and may run later or elsewhere.
LATER: Final = 2
# The next request must get `error` as its reply.
FAILED: Final = 3
# A key of the next command has changed since the mark.
CHANGED: Final = 4
# The node no longer has the client.
CLOSED: Final = 5
# The client must be disconnected, after `error` if there is one.
FATAL: Final = 6


class Replies(_Message, tag=0):
    number: int
    # How many of the run's commands come before these. A kept event may arrive twice.
    start: int
    replies: list[bytes]
    standing: int
    error: bytes = b""


class Publications(_Message, tag=26):
    """Kept with the replies of the commands that published them. It never goes to the proxy."""

    # As `pubsub.history` encodes them.
    messages: bytes


class Resumed(_Message, tag=1):
    # False while the shard withholds kept events, as their writes are not safe yet. It closes the
    # stream once they are.
    is_complete: bool
    # Whether it has dropped events that the proxy never had.
    has_dropped: bool


class Granted(_Message, tag=2):
    number: int
    has_waited: bool


class Refused(_Message, tag=3):
    """The slice has had no effect, and never will."""

    number: int
    # The clients whose parts are the cause. With none, it met a lock and did not ask to wait.
    clients: list[int]


class Vote(_Message, tag=4):
    """The slice is committed to the shard's log. Its keys stay locked until the outcome."""

    number: int
    replies: list[list[bytes]]
    # Whether anyone waits for keys, so that the outcome should not be delayed.
    is_awaited: bool


class Ended(_Message, tag=5):
    """The outcome is committed to the shard's log."""

    number: int
    is_commit: bool
    # The slice's, if the shards committed without the proxy.
    replies: list[list[bytes]] | None = None


class Push(_Message):
    """An event for subscribers. None is kept."""


class Subscribed(Push, tag=20):
    positions: dict[int, int]


class Published(Push, tag=21):
    kind: int
    channel: bytes
    body: bytes
    # Both are 0 for a keyspace event.
    origin: int
    number: int


class Monitored(Push, tag=22):
    line: bytes


class Changed(Push, tag=23):
    # None stands for every key.
    key: bytes | None
    # The client of this proxy that changed it, or 0.
    writer: int


class ScriptRead(Push, tag=24):
    client: int
    keys: list[bytes]


class Overflowed(Push, tag=25):
    """The node has dropped these topics, as the proxy reads too slowly."""

    topics: list[tuple[int, bytes]]


_Pushes = Subscribed | Published | Monitored | Changed | ScriptRead | Overflowed
Event = Publications | Replies | Resumed | Granted | Refused | Vote | Ended | _Pushes

# The number of the last kept frame that has arrived on this connection; the proxy's steady time;
# and the items.
Batch = tuple[int, float, list[Item]]
# The number of the last kept frame that it covers, or 0; a mark; the node's Unix time; by how much
# that was ahead of the last batch's time when it arrived; and the events.
Results = tuple[int, int, float, float, list[Event]]

encode: Final[Callable[[object], bytes]] = msgpack.Encoder().encode
decode_batch: Final[Callable[[bytes], Batch]] = msgpack.Decoder(Batch).decode
decode_results: Final[Callable[[bytes], Results]] = msgpack.Decoder(Results).decode
decode_events: Final[Callable[[bytes], list[Event]]] = msgpack.Decoder(list[Event]).decode
