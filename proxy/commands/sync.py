"""SYNC: the proxy takes the change stream's snapshot of all shards, and passes it on."""

from msgspec import msgpack

from slotwise.node.changes import steps
from slotwise.node.changes.messages import Layout
from slotwise.node.changes.snapshot import ClusterSnapshot
from slotwise.node.changes.sync import POLL_SECONDS, WINDOW, RdbReply
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.responses import decode
from slotwise.proxy.commands.fan_out import requests_to
from slotwise.proxy.multistep import Steps, check_permission, current_map, multistep
from slotwise.proxy.pool import shard_place
from slotwise.proxy.session import Session


@multistep("sync")
def sync(session: Session, args: list[bytes]) -> Steps[bytes]:
    yield from check_permission(session, args)
    reply, clock = RdbReply(session), session.engine.clock
    protocol = ClusterSnapshot(lambda: int(clock.wall() * 1e6)).run(reply.write)
    # That also makes the nodes drop their snapshots, however this ends.
    session.closes_after_command = True
    try:
        requests = next(protocol)
        while True:
            requests = protocol.send((yield from _exchange(session, requests)))
    except StopIteration:
        reply.finish()
    except steps.Failure as failure:
        if not reply.has_begun:
            raise CommandError(f"ERR The snapshot failed: {failure.message}") from None
    return b""


def _exchange(session: Session, requests: list[steps.Request]) -> Steps[list[object]]:
    while session.unsent() > WINDOW:
        yield from _sleep(session, POLL_SECONDS)
    if not requests:
        yield from _sleep(session, steps.PAUSE_SECONDS)
        return []
    if not requests[0].shard:
        return [msgpack.encode(Layout.of(current_map(session), session.listener))]
    sent = [requests_to(session, [shard_place(each.shard)], each.args)[0] for each in requests]
    return list(map(decode, (yield sent)))


def _sleep(session: Session, seconds: float) -> Steps[None]:
    scheduler, wake = session.engine.scheduler, session.all_replied
    scheduler.after(seconds, wake)
    try:
        yield []
    finally:
        scheduler.cancel(wake)
