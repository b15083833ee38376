"""A request on its way through the proxy, and where it may go."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from mypy_extensions import i64, mypyc_attr

from slotwise.node.commands.table import Command
from slotwise.node.engine.client import WHOLE

if TYPE_CHECKING:
    from slotwise.proxy.pipeline import Pipeline
    from slotwise.proxy.stream import OpenClient, Upstream

UNREACHABLE: Final = b"-CLUSTERDOWN The shard cannot be reached; the command did not run\r\n"
UNKNOWN_OUTCOME: Final = (
    b"-UNKNOWN The node was lost before it answered; the command may or may not have run\r\n"
)

# In place of a slot: any shard that is up will do; `Request.place` names the shard or node.
ANY_SHARD: Final = -1
NAMED_PLACE: Final = -2

# A request's form. The first two may share a transaction or a read with their neighbours.
ONE_KEY: Final = 0
# A command with several keys, a script or a MULTI. Its `operations` say where the keys are.
COMPOUND: Final = 1
UNGROUPED: Final = 2
# One of the requests that a multistep command makes together.
UNORDERED: Final = 3
# Likewise, but it runs as a new client that has not logged in.
LOGIN: Final = 4

NO_COMMANDS: Final[list[list[bytes]]] = []
_NO_OPERATIONS: Final[list[Operation]] = []
_NO_REQUESTS: Final[list[Request]] = []
_NO_REPLIES: Final[list[bytes]] = []
_NO_TIMES: Final[list[int]] = []


@mypyc_attr(acyclic=True)
class NodeRun:
    """One run of one node, for as long as it is not marked failed."""

    def __init__(self, node_id: str, boot: int, host: str, port: int) -> None:
        self.id = node_id
        self.boot = boot
        self.host = host
        self.port = port


@mypyc_attr(acyclic=True)
class Operation:
    """One command of a request, with the slot of each key."""

    def __init__(self, command: Command, args: list[bytes], slots: list[int]) -> None:
        self.command = command
        self.args = args
        self.slots = slots


@mypyc_attr(acyclic=True)
class Request:
    def __init__(self, args: list[bytes], slot: i64, form: i64) -> None:
        self.args = args
        # That of one of its keys, which names the shard that it is sent to.
        self.slot = slot
        self.form = form
        self.place = ""
        self.operations = _NO_OPERATIONS
        # For EXEC: MULTI, and what was queued. Their replies are dropped.
        self.preamble = NO_COMMANDS
        # The commands before those, as last sent: the scripts that its shard may lack.
        self.script_loads = NO_COMMANDS
        self.reach: i64 = WHOLE
        # Whether running it twice could differ from running it once.
        self.writes = False
        self.has_script = False
        # False if a primary can answer it before it leads its shard.
        self.needs_leader = True
        # For a blocking command: its arguments for a retry.
        self.renew: Callable[[], list[bytes]] | None = None
        # The client as the node had it when this was last sent.
        self.via: OpenClient | None = None
        # It must run as that very client, which watches keys. If that is gone, the reply is empty.
        self.pinned: OpenClient | None = None
        # Once set, it is not sent again: if it has not run, the reply is empty.
        self.is_withdrawn = False
        # How many primaries were lost while they had it.
        self.losses: i64 = 0
        self.is_shown = True
        self.reply: bytes | None = None


@mypyc_attr(acyclic=True)
class Subrequest:
    """One client's commands for one shard: a run, or a part of a slice."""

    def __init__(self, pipeline: Pipeline, stream: Upstream) -> None:
        self.pipeline = pipeline
        self.stream = stream
        self.commands: list[list[bytes]] = []
        # Those that the commands stand for; none if a `Split` has them.
        self.requests = _NO_REQUESTS
        self.replies = _NO_REPLIES
        self.writes = False
        # In a slice; see `Part`.
        self.microseconds = _NO_TIMES
        self.sent_at = 0.0
        # The primary that had it when the stream broke.
        self.lost_with: NodeRun | None = None
        # For a `Split`: how many replies it has used, and its place in the last of those.
        self.taken: i64 = 0
        self.position: i64 = 0
