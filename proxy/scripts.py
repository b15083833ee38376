"""Lets EVALSHA find, on any shard, a script that EVAL brought to another."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, Final

from mypy_extensions import i64

from slotwise.proxy.request import NO_COMMANDS, Operation, Request, Subrequest

if TYPE_CHECKING:
    from slotwise.proxy.stream import Upstream

_MOST_SCRIPTS: Final = 500
_MOST_BYTES: Final = 32 * 1024**2
_WITH_SOURCE: Final = ("eval", "eval_ro")
_BY_DIGEST: Final = ("evalsha", "evalsha_ro")
# The replies that a node gives before it has cached the script. A script may return any error.
_REFUSALS: Final = (
    *(b"-NOPERM User", b"-NOPERM No permissions", b"-BUSY Redis", b"-CLUSTERDOWN", b"-EXECABORT"),
    *(b"-ERR Number of keys", b"-ERR unknown command", b"*-1"),
)
_NOT_COMPILED: Final = b"-ERR Error compiling script"
_LONG_SECONDS: Final = 0.05


class KnownScripts:
    """The sources of recent scripts. Losing one costs a client a NOSCRIPT, as in Redis."""

    def __init__(self) -> None:
        self.sources: dict[bytes, bytes] = {}
        self._digests: dict[bytes, bytes] = {}
        self._size: i64 = 0
        # The runs in flight that have a script, oldest first, each with its slot.
        self._running: dict[Subrequest, int] = {}

    def clear(self, streams: list[Upstream]) -> None:
        self.sources, self._digests, self._size = {}, {}, 0
        for stream in streams:
            stream.scripts.clear()

    def slot_of_a_long_script(self, now: float) -> int:
        """Negative if no script has been in flight for long."""
        for sent, slot in self._running.items():
            return slot if now - sent.sent_at > _LONG_SECONDS else -1
        return -1

    def needs_a_run(self, operation: Operation, stream: Upstream | None) -> bool:
        """Whether it brings a source or needs one. Later requests may depend on either."""
        if operation.command.name in _WITH_SOURCE:
            return operation.args[1] not in self._digests
        return self._must_load(operation, stream)

    def add_loads(self, request: Request, sent: Subrequest) -> None:
        """Have the run carry the source of any script that its node may lack."""
        self._running[sent] = int(request.slot)
        request.script_loads = NO_COMMANDS
        for operation in request.operations:
            if self._must_load(operation, sent.stream):
                load = [b"PROXY", b"SCRIPT", self.sources[operation.args[1].lower()]]
                if load not in sent.commands:
                    request.script_loads = [*request.script_loads, load]
                    sent.commands.append(load)

    def run_ended(self, sent: Subrequest) -> None:
        if len(self._running) > 0:
            self._running.pop(sent, None)

    def note_loads(self, request: Request, stream: Upstream, replies: list[bytes]) -> None:
        """After a run has answered the request. `replies` start with those of its loads."""
        if len(stream.scripts) > _MOST_SCRIPTS or replies[-1].startswith(b"-NOSCRIPT"):
            stream.scripts.clear()
        for index, load in enumerate(request.script_loads):
            if replies[index] == b"+OK\r\n" and load[2] in self._digests:
                stream.scripts.add(self._digests[load[2]])
        self.learn(request)

    def learn(self, request: Request) -> None:
        """Keep the sources in an answered request, unless the node may have refused them."""
        for operation in request.operations:
            is_new = (
                operation.command.name in _WITH_SOURCE and operation.args[1] not in self._digests
            )
            if is_new and _has_run(request):
                self._keep(operation.args[1])

    def _must_load(self, operation: Operation, stream: Upstream | None) -> bool:
        if stream is None or len(self.sources) == 0 or operation.command.name not in _BY_DIGEST:
            return False
        digest = operation.args[1]
        return digest not in stream.scripts and _is_missing(digest.lower(), self.sources, stream)

    def _keep(self, source: bytes) -> None:
        digest = self._digests[source] = hashlib.sha1(source).hexdigest().encode()
        self.sources[digest] = source
        self._size += len(source)
        while len(self.sources) > _MOST_SCRIPTS or self._size > _MOST_BYTES:
            oldest = self.sources.pop(next(iter(self.sources)))
            del self._digests[oldest]
            self._size -= len(oldest)


def _is_missing(digest: bytes, sources: dict[bytes, bytes], stream: Upstream) -> bool:
    return digest in sources and digest not in stream.scripts


def _has_run(request: Request) -> bool:
    reply = request.reply or b""
    if _NOT_COMPILED in reply:
        return False
    return not reply.startswith(_REFUSALS) or b" script: " in reply
