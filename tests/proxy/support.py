from itertools import count

from slotwise.cluster.slots import SLOT_COUNT, key_slot
from slotwise.node.wire.reply import encode_request
from tests.support.local import words


def key_on(shard, name="key", shards=3):
    """A key in the middle of that shard's range of slots, in a new cluster."""
    keys = (f"{name}:{number}" for number in count())
    middle = SLOT_COUNT * (2 * shard + 1) // (2 * shards)
    return next(key for key in keys if abs(key_slot(key.encode()) - middle) < 1000)


def pipelined(connection, *requests):
    connection.write(b"".join(encode_request(words(*request)) for request in requests))
    return [connection.read() for _ in requests]
