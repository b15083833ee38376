"""Reads a snapshot from every primary, and joins them into one RDB file."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from slotwise.node.rdb import format
from slotwise.node.wire.reply import encode_request
from slotwise.primaries import Primaries, Server, TransferError, layout_of

_HEADER_SIZE = 9
_TRAILER_SIZE = 9
_COPY_SIZE = 2**20
_CLUSTER_SLOTS = [b"CLUSTER", b"SLOTS"]
_HOLD = encode_request([b"SNAPSHOT", b"HOLD"])
_READ = encode_request([b"SNAPSHOT", b"READ"])


class _PrimarySnapshot:
    """One primary's snapshot, kept in a nameless file."""

    def __init__(self, server: Server, file: BinaryIO) -> None:
        self.server = server
        self.file = file
        self.keys = 0
        self.is_complete = False

    def receive(self) -> None:
        reply = self.server.checked_reply()
        if reply is None:
            self.is_complete = True
        else:
            self.keys = reply[0]
            self.file.write(reply[1])

    def header(self) -> bytes:
        self.file.seek(0)
        return self.file.read(_HEADER_SIZE)

    def copy_records(self, write: Callable[[bytes], None]) -> None:
        """A snapshot names its database before its first key, so records can just be joined."""
        end = self.file.seek(-_TRAILER_SIZE, 2)
        checksum = format.checksum(self.header())
        while chunk := self.file.read(min(_COPY_SIZE, end - self.file.tell())):
            checksum = format.checksum(chunk, checksum)
            write(chunk)
        if self.file.read() != _trailer(checksum):
            raise TransferError(f"the snapshot of {self.server.name} arrived damaged")


class Exporter:
    def __init__(self, primaries: Primaries, scratch: Path) -> None:
        # A proxy's port for plain clients hides CLUSTER SLOTS, so there is a second query to try.
        primaries.discover(_CLUSTER_SLOTS, [b"SNAPSHOT", b"SOURCES"])
        self._primaries = primaries
        self._snapshots = [
            _PrimarySnapshot(primaries.server(place), tempfile.TemporaryFile(dir=scratch))  # noqa: SIM115
            for place in primaries.layout
        ]

    def close(self) -> None:
        for snapshot in self._snapshots:
            snapshot.file.close()

    def begin(self) -> int:
        """Start a snapshot on each primary. Returns about how many keys there are."""
        self._hold_transactions()
        question = encode_request(_CLUSTER_SLOTS)
        for snapshot in self._snapshots:
            args = [b"SNAPSHOT", b"BEGIN"]
            args.append(b"FUNCTIONS" if snapshot is self._snapshots[0] else b"NOFUNCTIONS")
            ranges = self._primaries.layout[snapshot.server.place]
            args += [b"%d" % bound for bounds in ranges for bound in bounds]
            snapshot.server.send(question + encode_request(args) + question)
        total = 0
        for snapshot in self._snapshots:
            self._check_layout(snapshot.server)
            total += snapshot.server.checked_reply()
            self._check_layout(snapshot.server)
        return total

    def download(self, report: Callable[[int], None]) -> int:
        """All at once, since a primary keeps old values until its snapshot has been read."""
        keys = 0
        while running := [snapshot for snapshot in self._snapshots if not snapshot.is_complete]:
            for snapshot in running:
                snapshot.server.send(_READ)
            for snapshot in running:
                snapshot.receive()
            report(keys := sum(snapshot.keys for snapshot in self._snapshots))
        return keys

    def join(self, target: BinaryIO) -> None:
        checksum = 0

        def write(data: bytes) -> None:
            nonlocal checksum
            checksum = format.checksum(data, checksum)
            target.write(data)

        write(max(snapshot.header() for snapshot in self._snapshots))
        for snapshot in self._snapshots:
            snapshot.copy_records(write)
        target.write(_trailer(checksum))

    def _hold_transactions(self) -> None:
        """Pause cross-shard transactions on all primaries first, so that no snapshot splits one."""
        servers = [snapshot.server for snapshot in self._snapshots]
        for server in servers:
            server.ask(b"PING")  # So that connecting does not prolong the hold.
        for server in servers:
            server.send(_HOLD)
        for server in servers:
            server.checked_reply()

    def _check_layout(self, server: Server) -> None:
        reply = server.reply()
        if not isinstance(reply, list):
            return
        own_ranges = layout_of(reply, self._primaries.entry[0]).get(server.place)
        if own_ranges != self._primaries.layout[server.place]:
            raise TransferError("slots moved or a shard failed over just now; try again")


def _trailer(checksum_so_far: int) -> bytes:
    end = bytes([format.END])
    return end + format.checksum(end, checksum_so_far).to_bytes(8, "little")
