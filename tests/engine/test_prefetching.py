"""Prefetching sees requests before any check, so no request and no value may make it fail."""

from slotwise.node.commands import table
from slotwise.node.engine.prefetching import prefetch_requests
from slotwise.node.store.prefetch import is_worth_prefetching
from tests.support.local import LocalNode


def fill(client):
    for size in (1, 600):
        numbers = range(1, size + 1)
        pairs = [word for number in numbers for word in (number, number)]
        client("RPUSH", f"list{size}", *numbers)
        client("SADD", f"set{size}", *numbers)
        client("HSET", f"hash{size}", *pairs)
        client("ZADD", f"zset{size}", *pairs)
        client("ARMSET", f"array{size}", *pairs)
        client("SETRANGE", f"buffer{size}", size, "x")
        for number in numbers:
            client("XADD", f"stream{size}", number, "a", "b")
        client("XGROUP", "CREATE", f"stream{size}", "1", 0)
    client("XGROUP CREATE empty-stream 1 0 MKSTREAM")
    client("APPEND", "empty-buffer", "")
    client("APPEND", "empty-buffer", "")
    client("SET", "k" * 200, "")
    client("SET", "long", "x" * 600_000)
    keys = client("KEYS *")
    client("MSET", *(word for number in range(100) for word in (number, number)))
    return keys


def test_any_request_may_name_any_value():
    node = LocalNode()
    client = node.connect()
    keys = fill(client)
    db = node.engine.space.databases[0]
    assert is_worth_prefetching(db.table)
    before = [client("DUMP", key) for key in keys]
    names = [command.name.encode().split(b"|") for command in table.ALL_COMMANDS]
    for name in [*names, [b"unknown"], [b"xinfo", b"unknown"]]:
        for key in keys:
            tails = [[], [key], [key, b"1"], [b"1", key, key], [key] * 200]
            prefetch_requests(db, [name + tail for tail in tails])
    assert [client("DUMP", key) for key in keys] == before
