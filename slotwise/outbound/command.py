"""The command `slotwise export`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from msgspec import msgpack

from slotwise.node.changes.messages import Layout
from slotwise.node.config.general import HOLD_EXPIRY
from slotwise.outbound.copying import Copy
from slotwise.outbound.follow import RedisFollower
from slotwise.outbound.reader import ChangeReader
from slotwise.outbound.target import Target
from slotwise.primaries import DEFAULT_ADDRESS, Primaries, Server, TransferError, Unavailable
from slotwise.transfer import Flag, counted, export_file, reported


def export(
    target: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    address: str = DEFAULT_ADDRESS,
    follow: Flag = False,
    flush: Flag = False,
) -> None:
    """Copy all keys and function libraries of a cluster or node to an RDB file or a running Redis.

    The copy shows each shard at one instant, the same for all, and holds every write that was
    answered before the export began. Writes wait for a moment at the start. Slotwise's password is
    read from SLOTWISE_PASSWORD, and the target's from its URL or SLOTWISE_TARGET_PASSWORD.

    Parameters
    ----------
    target
        A file, which is gzipped if its name ends in .gz, and is replaced only once the new one is
        complete. Or - for standard output. Or the redis:// or rediss:// URL of one Redis or Valkey,
        which must have no keys.
    address
        A node or the proxy, as host:port, or a redis:// or rediss:// URL.
    follow
        Go on applying every change to that Redis until Ctrl-C.
    flush
        First delete that Redis's keys and libraries.
    """
    with reported("export"):
        if "://" in target:
            with (
                closing(Primaries(address)) as source,
                closing(Primaries(target, is_target=True)) as redis,
                closing(ChangeReader(source)) as reader,
            ):
                _to_redis(source.server(source.entry), reader, redis, follow, flush)
        elif follow or flush:
            raise TransferError("--follow and --flush need a redis:// or rediss:// URL")
        elif target.startswith("-") and target != "-":
            raise TransferError(f"{target} is no option; for a file of that name, write ./{target}")
        else:
            export_file(Path(target), address=address)


def _to_redis(
    source: Server, reader: ChangeReader, redis: Primaries, follow: bool, flush: bool
) -> None:
    server = redis.server(redis.entry)
    target = Target(server)
    found = target.connect()
    try:
        name: str | None = _checked_source(source, server)
    except Unavailable:
        # An export whose source is lost must still be able to finish.
        if flush or not (follow and found and (found.position or found.is_final)):
            raise
        name = None
    if follow:
        RedisFollower(reader, target, name).run(found, flush)
        return
    if not flush:
        target.require_no_keys()
    with Copy(reader, target, follows=False) as copy:
        copy.fetch()
        if flush:
            target.empty()
        else:
            target.require_no_keys()
        copy.load()
    print(f"Exported {counted(copy.keys, 'key')} to {target.name}.")
    if copy.timed_members:
        members = counted(copy.timed_members, "member")
        print(f"{members} will stay for good, as the target cannot expire such members.")


def _checked_source(source: Server, target: Server) -> str:
    """The name under which checkpoints know it."""
    cluster = _cluster_of(source.checked(source.ask(b"SNAPSHOT", b"SHARDS")))
    is_same = bool(cluster) and cluster == _cluster_of(target.ask(b"SNAPSHOT", b"SHARDS"))
    if is_same or source.info(b"server").get("run_id") == target.info(b"server").get("run_id", ""):
        raise TransferError(f"{target.name} is the source itself; --address names the source")
    # The import may well be of this target, and would then bring a flush back.
    if source.ask(b"CONFIG", b"GET", HOLD_EXPIRY.name.encode()) == [b"hold-expiry", b"yes"]:
        raise TransferError(
            f"an import into {source.name} has not finished, as {HOLD_EXPIRY.name} is set"
        )
    return cluster or source.name


def _cluster_of(reply: object) -> str:
    return msgpack.decode(reply, type=Layout).cluster if isinstance(reply, bytes) else ""
