"""The command `slotwise import`."""

import gzip
import shutil
import sys
import tempfile
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO

from slotwise.inbound.aof import aof_parts
from slotwise.inbound.files import Load, Options, Unsupported
from slotwise.inbound.follow import Follower
from slotwise.inbound.snapshots import fetch
from slotwise.inbound.source import Source
from slotwise.inbound.users import copy_users
from slotwise.primaries import DEFAULT_ADDRESS, Primaries, TransferError
from slotwise.transfer import Flag, counted, noting_evictions, reported, url_hint

_GZIP = b"\x1f\x8b"


def import_data(
    sources: Sequence[str],
    /,
    *,
    address: str = DEFAULT_ADDRESS,
    follow: Flag = False,
    replace: bool = False,
    flush: Flag = False,
    users: Flag = False,
    dry_run: Flag = False,
    skip_unsupported: Flag = False,
) -> None:
    """Load a running Redis or Valkey, or files of theirs or of Slotwise, into a cluster or node.

    Keys keep their database and expiry time, and function libraries are loaded too. A key or
    library that exists already is left as it is, unless --replace is given. Everything is checked
    first, so a damaged file changes nothing. The target's password is read from SLOTWISE_PASSWORD,
    and the source's from its URL or SLOTWISE_SOURCE_PASSWORD.

    Parameters
    ----------
    sources
        A redis:// or rediss:// URL of a primary, a replica or any node of a Redis Cluster. Or RDB
        or AOF files, which may be gzipped, an appendonlydir, or - for standard input.
    address
        A node or the proxy, as host:port, or a redis:// or rediss:// URL.
    follow
        Go on applying the source's changes until Ctrl-C. The target must have no keys.
    replace
        Overwrite keys, libraries and users that exist. Of several files, the last then wins.
    flush
        With --follow, first delete the target's keys and libraries.
    users
        Copy the source's ACL users too.
    dry_run
        Change nothing, and list what would be refused.
    skip_unsupported
        Leave out keys of modules' types, and name them.
    """
    names, options = list(map(str, sources)), Options(replace, dry_run, skip_unsupported)
    with reported("import"), ExitStack() as stack:
        is_live = any("://" in name for name in names)
        if is_live and len(names) > 1:
            raise TransferError("a URL must be the only source")
        if (follow or users) and not is_live:
            raise TransferError("--follow and --users need a redis:// or rediss:// URL")
        if flush and not follow:
            raise TransferError("--flush needs --follow")
        primaries = stack.enter_context(closing(Primaries(address)))
        primaries.discover([b"CLUSTER", b"SLOTS"])
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slotwise-import-")))
        source = Source(names[0]) if is_live else None
        if source is not None:
            source.require_other_than(primaries.server(primaries.entry))
        if not dry_run:
            stack.enter_context(noting_evictions(primaries))

        def prepare() -> None:
            if source is not None and users:
                copy_users(source, primaries, replace, dry_run)

        if source is not None and follow and not dry_run:
            Follower(source, primaries, folder, options).run(flush, prepare)
            return
        unsupported = Unsupported(options)
        if source is not None:
            files = fetch(source, folder)
        else:
            files = [_rdb_file(name, folder, unsupported) for name in names]
        load = Load(files, primaries, options, unsupported)
        prepare()
        if not dry_run:
            load.run()
            return
        print(f"Nothing was changed. {counted(load.keys, 'key')} can be imported.")
        if unsupported.count and not skip_unsupported:
            refused = counted(unsupported.count, "key")
            raise TransferError(f"{refused} would be refused; --skip-unsupported leaves them out")


def _rdb_file(name: str, folder: Path, unsupported: Unsupported) -> Path:
    path = Path(name)
    if name == "-" or not path.is_dir():
        path = _plain_file(name, folder)
    if not (parts := aof_parts(path)):
        return path
    # It brings in every command's handler, which takes a while.
    from slotwise.inbound.replay import replay

    result = Path(tempfile.mkdtemp(dir=folder), "replayed.rdb")
    replay(parts, result, unsupported)
    return result


def _plain_file(name: str, folder: Path) -> Path:
    """A file is read twice, so what is piped or compressed is first copied into `folder`."""
    path = _copied(sys.stdin.buffer, "stdin", folder) if name == "-" else Path(name)
    if not path.is_file():
        raise TransferError(f"{path} is not a regular file{url_hint(name)}")
    with path.open("rb") as file:
        if file.read(len(_GZIP)) != _GZIP:
            return path
    try:
        with gzip.open(path) as unpacked:
            return _copied(unpacked, path.name, folder)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise TransferError(f"{name}: {error}") from None


def _copied(file: IO[bytes] | gzip.GzipFile, name: str, folder: Path) -> Path:
    path = Path(tempfile.mkdtemp(dir=folder), name)
    with path.open("wb") as copy:
        shutil.copyfileobj(file, copy)
    return path
