"""Lets EVALSHA find, on any shard, a script that EVAL brought to another."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, Final

from mypy_extensions import i64

from slotwise.proxy.request import Request

if TYPE_CHECKING:
    from slotwise.proxy.upstream import Upstream

_MOST_SCRIPTS: Final = 500
_MOST_BYTES: Final = 32 * 1024**2
_WITH_SOURCE: Final = (b"eval", b"eval_ro")
_REFUSALS: Final = (b"-ERR", b"-NOPERM", b"-EXECABORT", b"-BUSY", b"-CLUSTERDOWN", b"*-1")
_NOT_COMPILED: Final = b"-ERR Error compiling script"
_BY_DIGEST: Final = (b"evalsha", b"evalsha_ro")


class KnownScripts:
    """The sources of recent scripts. Losing one costs a client a NOSCRIPT, as in Redis."""

    def __init__(self) -> None:
        self.sources: dict[bytes, bytes] = {}
        self._digests: dict[bytes, bytes] = {}
        self._size: i64 = 0
        # Appended to the digests in `Upstream.scripts`, so that a flush invalidates them.
        self._flush_count = b""

    def clear(self) -> None:
        self.sources, self._digests, self._size = {}, {}, 0
        self._flush_count = b"%d" % (int(self._flush_count or b"0") + 1)

    def learn(self, request: Request, reply: bytes) -> None:
        """Keep the sources in an answered request, unless the node may have refused them."""
        has_run = not reply.startswith(_REFUSALS) or b" script: " in reply
        if not has_run or (len(request.preamble) > 0 and _NOT_COMPILED in reply):
            return
        for args in request.preamble + [request.args]:
            if args[0].lower() in _WITH_SOURCE and args[1] not in self._digests:
                self._keep(args[1])

    def complete(self, request: Request, upstream: Upstream) -> None:
        """Have the request carry the source of any script that is new to this connection."""
        if len(upstream.scripts) > _MOST_SCRIPTS:
            upstream.scripts.clear()
        script_loads: list[list[bytes]] = []
        for args in request.preamble + [request.args]:
            if args[0].lower() in _BY_DIGEST:
                digest = args[1].lower()
                source = self.sources.get(digest)
                if source is not None and digest + self._flush_count not in upstream.scripts:
                    upstream.scripts.add(digest + self._flush_count)
                    script_loads.append([b"PROXY", b"SCRIPT", source])
        request.script_loads = script_loads

    def _keep(self, source: bytes) -> None:
        digest = self._digests[source] = hashlib.sha1(source).hexdigest().encode()
        self.sources[digest] = source
        self._size += len(source)
        while len(self.sources) > _MOST_SCRIPTS or self._size > _MOST_BYTES:
            oldest = self.sources.pop(next(iter(self.sources)))
            del self._digests[oldest]
            self._size -= len(oldest)
