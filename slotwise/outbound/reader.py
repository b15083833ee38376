"""The change stream's reader: it runs the protocols of `node/changes/` on blocking sockets."""

import secrets
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from slotwise.cluster.map import Address
from slotwise.node.changes.follower import Follower
from slotwise.node.changes.messages import Layout
from slotwise.node.changes.snapshot import ClusterSnapshot
from slotwise.node.changes.steps import PAUSE_SECONDS, Failure, Request, Steps
from slotwise.node.changes.types import Batch, Position, Start
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.reply import encode_request
from slotwise.node.wire.responses import decode
from slotwise.primaries import Place, Primaries, Server, TransferError, Unavailable

T = TypeVar("T")

# How long a node may be silent. A snapshot cannot go on elsewhere, so it waits longer.
_FETCH_SECONDS = 2.0
_SNAPSHOT_SECONDS = 30.0
_MOST_THREADS = 64


def microseconds() -> int:
    return time.time_ns() // 1000


class ChangeReader:
    """Its methods raise TransferError, and Unavailable if trying again may help."""

    def __init__(self, primaries: Primaries, *, with_configuration: bool = False) -> None:
        """The address may be that of a proxy, of any node, or of a standalone node."""
        self._primaries = primaries
        self._with_configuration = with_configuration
        self._servers: dict[Place, Server] = {}
        self._threads = ThreadPoolExecutor(_MOST_THREADS)
        self._layout: Layout | None = None
        self._follower: Follower | None = None

    def snapshot(
        self,
        write: Callable[[bytes], object],
        report: Callable[[int, int], object] = lambda keys, expected: None,
        *,
        follow: bool = True,
    ) -> Start:
        """Passes one RDB file to `write`, in pieces, and leaves the reader at its instant. After an
        error, what was written is useless. Without `follow`, `read` cannot be used."""
        stream = secrets.token_hex(8) if follow else ""
        snapshot = ClusterSnapshot(microseconds, stream, self._with_configuration)
        snapshot.layout = self._follower.layout if self._follower else self._layout
        self._follower = None

        def write_and_report(data: bytes) -> None:
            write(data)
            report(snapshot.keys, snapshot.expected_keys)

        try:
            start = self._run(snapshot.run(write_and_report), _SNAPSHOT_SECONDS)
        finally:
            self._layout = snapshot.layout
        if follow:
            self.resume(start.position)
        return start

    def resume(self, position: Position) -> None:
        """A gap shows at the next `read`."""
        layout = self._follower.layout if self._follower else self._layout
        self._follower = Follower(microseconds, position, layout, self._with_configuration)

    def read(self) -> Batch:
        """Waits a moment, unless it is behind. A shard that is down is only an `obstacle`. Raises
        Gap, after which only `snapshot` or `resume` helps."""
        assert self._follower is not None
        return self._run(self._follower.read(), _FETCH_SECONDS)

    def close(self) -> None:
        self._threads.shutdown(wait=False)
        self._disconnect()

    def _disconnect(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()

    def _run(self, steps: Steps[T], patience: float) -> T:
        try:
            requests = next(steps)
            while True:
                if not requests:
                    time.sleep(PAUSE_SECONDS)
                requests = steps.send(self._exchange(requests, patience))
        except StopIteration as end:
            result: T = end.value
            return result
        except Failure as failure:
            raise (TransferError if failure.is_lasting else Unavailable)(str(failure)) from None
        except BaseException:
            # Replies may be outstanding, and nodes may hold a snapshot open.
            self._disconnect()
            raise

    def _exchange(self, requests: list[Request], patience: float) -> list[object]:
        """Each server on a thread, so that one that is silent delays no request to the others."""
        places = [self._place_of(request.place) for request in requests]
        by_place: dict[Place, list[list[bytes]]] = defaultdict(list)
        for place, request in zip(places, requests, strict=True):
            by_place[place].append(request.args)
            if place not in self._servers:
                self._servers[place] = self._primaries.separate_server(place, _FETCH_SECONDS)
        asked = {
            place: self._threads.submit(_ask, self._servers[place], commands, patience)
            for place, commands in by_place.items()
        }
        replies = {place: iter(future.result()) for place, future in asked.items()}
        return [next(replies[place]) for place in places]

    def _place_of(self, address: Address | None) -> Place:
        entry = self._primaries.entry
        return entry if address is None else (address.host or entry[0], address.port)


def _ask(server: Server, commands: list[list[bytes]], patience: float) -> list[object]:
    try:
        opened = server.logged_in_socket()
        opened.settimeout(patience)
        opened.sendall(b"".join(map(encode_request, commands)))
        return list(map(decode, server.raw_replies(len(commands))))
    except (Unavailable, OSError) as error:
        server.close()
        return [CommandError(str(error).removeprefix(f"{server.name}: "))] * len(commands)
