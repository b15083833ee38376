"""A request on its way through the proxy, and where it may go."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from mypy_extensions import i64, mypyc_attr

from slotwise.node.wire.reply import Reply

if TYPE_CHECKING:
    from slotwise.proxy.pipeline import Pipeline
    from slotwise.proxy.upstream import Route, Upstream

# In place of a slot: any shard that is up will do; `Request.place` names the shard or node.
ANY_SHARD: Final = -1
NAMED_PLACE: Final = -2
# Requests without keys, and all of pub/sub's channels, go to this slot's primary.
HOME_SLOT: Final = 0

NOTHING: Final[list[list[bytes]]] = []
_NO_MEMBERS: Final[list[Request]] = []


@mypyc_attr(acyclic=True)
class NodeRun:
    """One run of one node, for as long as it is not marked failed."""

    def __init__(self, node_id: str, boot: int, host: str, port: int) -> None:
        self.id = node_id
        self.boot = boot
        self.host = host
        self.port = port
        # Set while its requests are held, until subscriptions have moved to it.
        self.is_settling = False
        # When it was found to be out of the map; 0 while it is a member.
        self.left_at = 0.0


@mypyc_attr(acyclic=True)
class Request:
    def __init__(self, sender: Pipeline, route: Route, args: list[bytes], slot: i64) -> None:
        self.sender = sender
        self.route = route
        self.args = args
        self.slot = slot
        self.place = ""
        # Commands that go first, such as MULTI and what it queues. Their replies are dropped.
        self.preamble = NOTHING
        # Sent before the preamble: the scripts that its connection has not carried yet.
        self.script_loads = NOTHING
        self.unread: i64 = 0
        # Whether running it twice could differ from running it once.
        self.writes = False
        # Whether it may keep a node's connection waiting, and so needs one to itself.
        self.is_private = False
        # If it has several slots on one shard, the `Pool.generation` that said so; otherwise 0.
        self.colocated_in: i64 = 0
        self.has_script = False
        # Whether it may run in one transaction with its neighbours in a pipeline.
        self.is_groupable = False
        # Whether it only reads, and only in its slot.
        self.is_plain_read = False
        # Whether its keys are on several shards, and each shard can do its part alone.
        self.is_scattered = False
        # Whether it is an MGET that has yet to be tried in parts.
        self.is_splittable = False
        # Set for the requests of a multistep command, which may be sent together.
        self.is_unordered = False
        # The private connection that it was last sent on.
        self.via: Upstream | None = None
        # Recomputes its arguments for each retry on a private connection.
        self.renew: Callable[[], list[bytes]] | None = None
        # Whether its private connection stays with the client afterwards.
        self.pins = False
        # The only connection that it may use. If that is lost, the reply is empty.
        self.pinned: Upstream | None = None
        # The requests that this one runs as a group.
        self.members = _NO_MEMBERS
        self.is_shown = True
        self.is_in_flight = False
        # Whether it has been sent by a connection that ended without its answer.
        self.was_lost = False
        self.reply: bytes | None = None

    def write_to(self, buffer: Reply) -> None:
        self.unread = len(self.preamble)
        if self.has_script:
            self.unread += len(self.script_loads)
            for args in self.script_loads:
                buffer.bulks(args)
        for args in self.preamble:
            buffer.bulks(args)
        buffer.bulks(self.args)
