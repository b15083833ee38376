"""Gets RDB files from a running Redis: by PSYNC, or else by SCAN and DUMP."""

import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO, Any, NamedTuple

from slotwise.inbound.link import Link, PsyncRefused
from slotwise.inbound.source import Position, Source
from slotwise.node.rdb import format
from slotwise.node.rdb.output import Output
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.responses import decode
from slotwise.primaries import Primaries, Server, TransferError
from slotwise.transfer import progress_bar

_REFRESH_SECONDS = 0.1
# A payload ends with two bytes of version and eight of checksum.
FOOTER_SIZE = 10
_NO_KEY = -2
# Redis 6 tells only how long a key has left.
_INEXACT_MILLISECONDS = 1000
_SCAN_WARNING = (
    "Copying by SCAN and DUMP instead, which shows no single instant: keys that are written "
    "meanwhile may be missing or old, and a transaction may be there in part. "
    "Stop the writers first, or check with `slotwise compare`."
)


class Dump(NamedTuple):
    payload: bytes | None
    # 0 for none.
    deadline: int
    uncertainty: int


ABSENT = Dump(None, 0, 0)


def fetch(source: Source, folder: Path) -> list[Path]:
    """One file for each shard."""
    shards, wake = source.shards(), threading.Event()
    try:
        with ExitStack() as stack:
            links = attach(stack, source, shards, folder, wake, follows=False)
            await_snapshots(links, wake)
        files = [link.file for link in links]
    except PsyncRefused as refusal:
        print(f"{refusal}\n{_SCAN_WARNING}", flush=True)
        files = [folder / f"scan-{number}.rdb" for number in range(len(shards))]
        with closing(Primaries(source.url, is_source=True)) as primaries:
            for shard, path in zip(shards, files, strict=True):
                with path.open("wb") as file:
                    _scan(primaries.server(shard.places[0]), file)
    if sorted(each.slots for each in source.shards()) != sorted(each.slots for each in shards):
        raise TransferError("the source moved slots while it was copied")
    return files


def attach(
    stack: ExitStack,
    source: Source,
    positions: list[Position],
    folder: Path,
    wake: threading.Event,
    *,
    follows: bool,
) -> list[Link]:
    links = []
    for position in positions:
        # A link that was just closed may still be writing to its own file.
        file = folder / "{}:{}-{}.rdb".format(*position.places[0], time.monotonic_ns())
        links.append(stack.enter_context(closing(Link(source, position, file, follows, wake))))
        if follows:
            stack.callback(file.unlink, missing_ok=True)
    return links


def await_snapshots(links: list[Link], wake: threading.Event) -> None:
    with progress_bar() as progress:
        task = progress.add_task("Receiving", total=None)
        while not all(link.has_snapshot for link in links):
            for link in links:
                link.check()
            megabytes = sum(link.snapshot_bytes for link in links) // 2**20
            progress.update(task, description=f"Receiving: {megabytes:,} MB")
            wake.wait(_REFRESH_SECONDS)
            wake.clear()


def dumps(server: Server, keys: list[bytes]) -> list[Dump]:
    is_exact = isinstance(server.ask(b"PEXPIRETIME", keys[0]), int)
    names = b"PEXPIRETIME" if is_exact else b"PTTL", b"DUMP"
    origin, uncertainty = (0, 0) if is_exact else (int(time.time() * 1000), _INEXACT_MILLISECONDS)
    requests = [[name, key] for key in keys for name in names]
    replies: list[Any] = list(map(decode, server.pipeline(requests)))
    for reply in replies:
        if isinstance(reply, CommandError):
            raise TransferError(f"{server.name} answered: {reply.message}")
    return [
        ABSENT
        if when == _NO_KEY or payload is None
        else Dump(payload, origin + when if when >= 0 else 0, uncertainty)
        for when, payload in zip(replies[::2], replies[1::2], strict=True)
    ]


def _scan(server: Server, file: IO[bytes]) -> None:
    """A payload is a value as an RDB file has it, so the file is only payloads put together."""
    out, version = Output(False), format.BASE_VERSION
    file.write(_header(version))
    if isinstance(libraries := server.ask(b"FUNCTION", b"DUMP"), bytes):
        file.write(libraries[:-FOOTER_SIZE])
    elif "unknown command" not in str(libraries):
        print(f"Not imported: function libraries, as {server.name} answered: {libraries}")
    counts = server.key_counts()
    with progress_bar() as progress:
        task = progress.add_task("Scanning", total=sum(counts.values()))
        for database in counts:
            out.byte(format.SELECT)
            out.number(database)
            seen: set[bytes] = set()
            for page in server.scan(database):
                for key, (payload, deadline, _) in zip(page, dumps(server, page), strict=True):
                    if payload is None or key in seen:
                        continue
                    seen.add(key)
                    if deadline:
                        out.byte(format.DEADLINE_MS)
                        out.time(deadline)
                    out.raw(payload[:1])
                    out.string(key)
                    out.raw(payload[1:-FOOTER_SIZE])
                    version = max(version, int.from_bytes(payload[-FOOTER_SIZE:-8], "little"))
                file.write(out.take())
                progress.advance(task, len(page))
    # Zeros stand for no checksum.
    file.write(out.take() + bytes([format.END]) + bytes(8))
    file.seek(0)
    file.write(_header(version))


def _header(version: int) -> bytes:
    return (b"VALKEY%03d" if version >= format.VALKEY_VERSION else b"REDIS%04d") % version
