from concurrent.futures import ThreadPoolExecutor

import msgspec

from slotwise.cluster.orders import Resize
from slotwise.cluster.slots import key_slot
from tests.proxy.support import key_on, pipelined
from tests.support.processes import wait_until
from tests.support.replies import info

TAG = "{" + key_on(1, "moving") + "}"
SLOT = key_slot(TAG.encode())


def owner(connection):
    return next(row[2] for row in connection("SNAPSHOT", "SOURCES") if row[0] <= SLOT <= row[1])


def move(connect, to):
    _, port, node_id, _ = to
    order = msgspec.msgpack.encode(Resize({node_id.decode(): ((SLOT, SLOT),)}))
    node, proxy = connect(port), connect()
    wait_until(lambda: node("CLUSTER", "ORDER", order) == b"OK")
    wait_until(lambda: owner(proxy) == to)


def test_clients_do_not_notice_a_slot_move(run, connect):
    home, away = owner(run), run("SNAPSHOT", "SOURCES")[2][2]
    keys = {f"{TAG}{number}".encode() for number in range(30)}
    pipelined(run, *[("SET", key, 1) for key in keys])
    cursor, seen = run("SCAN", 0, "COUNT", 10)
    blocked, listener = connect(), connect()
    listener("SSUBSCRIBE", TAG)
    blocked.request("BLPOP", f"{TAG}jobs", 0)
    wait_until(lambda: info(run)["blocked_clients"] == "1")
    counts = []
    try:
        with ThreadPoolExecutor(1) as threads:
            moving = threads.submit(move, connect, away)
            while not moving.done():
                counts += pipelined(run, *[("INCR", f"{TAG}count")] * 5)
            moving.result()
        assert counts == list(range(1, len(counts) + 1))
        assert (run("SPUBLISH", TAG, "hello"), listener.read()[2]) == (1, b"hello")
        run("RPUSH", f"{TAG}jobs", "job")
        assert blocked.read()[1] == b"job"
        while cursor != b"0":
            cursor, more = run("SCAN", cursor, "COUNT", 10)
            seen += more
        assert keys <= set(seen)
        assert run("DBSIZE") == len(keys) + 1
    finally:
        move(connect, home)
