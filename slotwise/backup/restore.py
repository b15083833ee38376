"""The command `slotwise restore`."""

import os
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

from redis.exceptions import ResponseError

from slotwise.backup.moments import Moment, rebuild
from slotwise.backup.times import parse_moment, show
from slotwise.inbound.files import Load, Options, Unsupported
from slotwise.inbound.users import set_users
from slotwise.node.config.general import HOLD_EXPIRY
from slotwise.primaries import DEFAULT_ADDRESS, Primaries, TransferError
from slotwise.transfer import Flag, counted, noting_evictions, reported


def restore(
    directory: Path,
    /,
    *,
    until: str | None = None,
    address: str | None = None,
    rdb: Path | None = None,
    flush: Flag = False,
    data_only: Flag = False,
) -> None:
    """Restore a moment of a backup into a cluster or node of any shape, or into an RDB file.

    A transaction is restored whole or not at all. A moment that is not covered, or a damaged file,
    is an error before anything changes. The password is read from SLOTWISE_PASSWORD.

    Parameters
    ----------
    directory
        One that `slotwise backup` wrote, or is writing.
    until
        Restore the data as it was just before this ISO 8601 time, which is local if it has no zone.
        By default, the latest data.
    address
        A node or the proxy, as host:port, or a redis:// or rediss:// URL. By default
        127.0.0.1:6379. It must have no keys.
    rdb
        Write keys and function libraries to this file instead.
    flush
        First delete the target's keys and function libraries.
    data_only
        Leave the target's users and settings as they are.
    """
    with reported("restore"):
        moment = None if until is None else parse_moment(until)
        if rdb is None:
            with closing(Primaries(address or DEFAULT_ADDRESS)) as primaries:
                _into_cluster(directory, moment, primaries, flush, data_only)
        elif address is not None or flush:
            raise TransferError("--rdb goes with neither --address nor --flush")
        else:
            _into_file(directory, moment, rdb)


def _into_file(directory: Path, until: int | None, file: Path) -> None:
    if not file.parent.is_dir() or (file.exists() and not file.is_file()):
        raise TransferError(f"{file} cannot be written as a file")
    if file.parent.samefile(directory):
        raise TransferError("--rdb must be outside the backup's directory")
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        draft = Path(folder, file.name)
        draft.touch(0o600)
        moment = rebuild(directory, until, draft)
        if moment.file != draft:
            shutil.copyfile(moment.file, draft)
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(file)
    print(f"Wrote the data of {show(moment.time)} to {file}.")


def _into_cluster(
    directory: Path, until: int | None, primaries: Primaries, flush: bool, data_only: bool
) -> None:
    _check_target(primaries, flush)
    options = Options(replace=True)
    with tempfile.TemporaryDirectory(prefix="slotwise-restore-") as folder:
        moment = rebuild(directory, until, Path(folder, "moment.rdb"))
        # Rebuilding takes a while, in which the target may have changed.
        primaries.close()
        _check_target(primaries, flush)
        load = Load([moment.file], primaries, options, Unsupported(options))
        try:
            for server in map(primaries.server, primaries.layout if flush else []):
                server.checked(server.ask(b"FLUSHALL"))
                server.checked(server.ask(b"FUNCTION", b"FLUSH"))
            with noting_evictions(primaries):
                load.run(verb="Restored")
        except TransferError as error:
            raise TransferError(f"{error}. Run it again with --flush") from None
    if not data_only:
        _configure(primaries, moment)
    print(f"The target has the data of {show(moment.time)}.")


def _check_target(primaries: Primaries, flush: bool) -> None:
    primaries.discover([b"CLUSTER", b"SLOTS"])
    servers = map(primaries.server, primaries.layout)
    if not flush and (count := sum(sum(each.key_counts().values()) for each in servers)):
        raise TransferError(f"the target has {counted(count, 'key')}; --flush deletes them")


def _configure(primaries: Primaries, moment: Moment) -> None:
    """After the data, so that no limit or rule gets in its way."""
    if (configuration := moment.configuration) is None:
        return
    server, refusals = primaries.server(primaries.entry), []
    # That one belongs to an import that was running.
    settings = {n: v for n, v in configuration.settings.items() if n != HOLD_EXPIRY.name}
    for name, value in settings.items():
        if isinstance(reply := server.ask(b"CONFIG", b"SET", name.encode(), value), ResponseError):
            refusals.append(f"{server.name} refuses the setting {name}: {reply}")
    if len(settings) > len(refusals):
        print(f"Settings restored: {len(settings) - len(refusals):,}.")
    try:
        set_users(configuration.users, primaries, "restored", replace=True, dry_run=False)
    except TransferError as error:
        refusals.append(str(error))
    if refusals:
        raise TransferError(f"the data is restored, but {'; '.join(refusals)}")
