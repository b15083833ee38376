"""XREADGROUP's CLAIM: finding and taking the pending entries that have been idle longest."""

from typing import Final

from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import node_of
from slotwise.node.handlers.data.stream_forms import BATCH, Items, write_entry
from slotwise.node.store.stream import Stream
from slotwise.node.store.stream_block import StreamEntry, format_id
from slotwise.node.store.stream_group import Consumer, Delivery, Group
from slotwise.node.wire.numbers import INT64_MAX

# Entries can become pending without a wakeup, as by XCLAIM FORCE, so a waiting reader looks again
# even if none is pending. It does so no more often than this.
_POLL_MILLISECONDS: Final = 1000


def oldest_deliveries(
    stream: Stream, group: Group, latest: int, limit: int
) -> list[tuple[Delivery, StreamEntry]]:
    """The first `limit` that were made at `latest` or before, and whose entries still exist."""
    found: list[tuple[Delivery, StreamEntry]] = []
    batch = group.by_time.first(1)
    while len(batch) > 0:
        for delivery in batch:
            if len(found) == limit or delivery.time > latest:
                return found
            entry = stream.entry(delivery.id)
            if entry is not None:
                found.append((delivery, entry))
        batch = group.by_time.following(batch[-1], min(2 * len(batch), BATCH))
    return found


def claim_idle(
    stream: Stream,
    group: Group,
    consumer: Consumer,
    now: int,
    idle: list[tuple[Delivery, StreamEntry]],
    items: Items,
) -> list[bytes]:
    """Returns the ids."""
    for old, entry in idle:
        add_with_history(items, entry, max(0, min(now - old.time, INT64_MAX)), old.count)
        stream.deliver(group, Delivery(old.id, consumer, now, min(old.count + 1, INT64_MAX)))
    stream.stamp_consumer(consumer, now, now)
    return [format_id(old.id) for old, _ in idle]


def add_with_history(items: Items, entry: StreamEntry, idle: int, deliveries: int) -> None:
    write_entry(items.reply, entry, 2)
    items.reply.integer(idle)
    items.reply.integer(deliveries)
    items.count += 1


def wake_when_idle(client: Client, key: bytes, stream: Stream, group: Group, min_idle: int) -> None:
    """Have the key's waiting readers retried when an entry may have been idle for `min_idle`."""
    oldest = oldest_deliveries(stream, group, INT64_MAX, 1)
    delay = max(min_idle, _POLL_MILLISECONDS)
    if len(oldest) > 0:
        delay = oldest[0][0].time + min_idle - int(client.db.space.now)
    node_of(client).stream_wakeups.wake_within(client.db, key, delay)
