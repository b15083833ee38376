"""SCAN with one cursor, which walks the slots in order whoever owns them.

A cursor holds, from its low bits up: the slot, a mark of the map, and the node's position in the
slot. A position means nothing to another node, so under another map the slot is begun again.
"""

from typing import cast

from slotwise.cluster.map import ClusterMap
from slotwise.cluster.slots import SLOT_COUNT, key_slot
from slotwise.node.commands.arguments import ScanOptions, as_cursor
from slotwise.node.wire.errors import Code, Refusal
from slotwise.node.wire.responses import decode
from slotwise.proxy.multistep import Steps, checked, current_map, multistep, rendered
from slotwise.proxy.session import Session

_MARKS = 4096
_EPOCH = [b"PROXY", b"EPOCH"]


@multistep("scan")
def scan(session: Session, args: list[bytes]) -> Steps[bytes]:
    cursor = as_cursor(args[1])
    wanted = ScanOptions(args, 2, "type").count
    found: list[bytes] = []
    while True:
        cursor, keys, has_more_there = yield from _scan_range(session, cursor, args[2:])
        found += keys
        if cursor == 0 or has_more_there or len(found) >= wanted:
            return rendered(session, [b"%d" % cursor, found])


def _scan_range(
    session: Session, cursor: int, options: list[bytes]
) -> Steps[tuple[int, list[bytes], bool]]:
    """One step within a run of slots that one shard owns."""
    slot = cursor % SLOT_COUNT
    cluster, reply = yield from _ask_owner(session, cursor, options)
    node_cursor, keys = cast(tuple[bytes, list[bytes]], decode(reply))
    last = _end_of_range(cluster, slot)
    keys = [key for key in keys if key_slot(key) <= last]
    position, next_slot = divmod(int(node_cursor), SLOT_COUNT)
    if node_cursor == b"0" or next_slot > last:
        return (last + 1) % SLOT_COUNT, keys, False
    marked = position * _MARKS + cluster.epoch % _MARKS if position else 0
    return marked * SLOT_COUNT + next_slot, keys, True


def _ask_owner(
    session: Session, cursor: int, options: list[bytes]
) -> Steps[tuple[ClusterMap, bytes]]:
    """The node's reply, and the map that both the proxy and the node had throughout."""
    marked, slot = divmod(cursor, SLOT_COUNT)
    position, mark = divmod(marked, _MARKS)
    deadline = session.pool.now + session.pool.hold_seconds
    while True:
        cluster = current_map(session)
        start = slot + (position * SLOT_COUNT if mark == cluster.epoch % _MARKS else 0)
        questions = [_EPOCH, [b"SCAN", b"%d" % start, *options], _EPOCH]
        before, reply, after = yield [session.request(args, slot) for args in questions]
        checked(reply)
        if before == after == b":%d\r\n" % cluster.epoch and current_map(session) is cluster:
            return cluster, reply
        if session.pool.now > deadline:
            raise Refusal(Code.TRYAGAIN, "The shard has not caught up with the cluster's map")
        session.pipeline().pause()


def _end_of_range(cluster: ClusterMap, slot: int) -> int:
    ranges = (edges for shard in cluster.shards for edges in shard.slots)
    return next(last for first, last in ranges if first <= slot <= last)
