"""A real proxy's resident size after a burst."""

from contextlib import ExitStack
from pathlib import Path
from resource import getpagesize

from slotwise import LocalCluster
from slotwise.node.wire.reply import encode_request
from tests.support.processes import Connection, wait_until

MB = 2**20


def test_the_proxy_gives_back_what_a_burst_took():
    with LocalCluster(1, 0, relays=False, durability="async") as cluster, ExitStack() as stack:

        def resident():
            return (
                int(Path(f"/proc/{cluster.proxy.pid}/statm").read_text().split()[1]) * getpagesize()
            )

        idle = resident()
        clients = [stack.enter_context(Connection(cluster.proxy.port)) for _ in range(20)]
        cluster.freeze(*cluster.nodes)
        for client in clients:
            client.write(encode_request([b"ECHO", bytes(20_000)]))
            client.write(encode_request([b"SISMEMBER", b"set", bytes(20_000)]) * 100)
        wait_until(lambda: resident() > idle + 35 * MB, "the burst to be held")
        cluster.thaw(*cluster.nodes)
        for client in clients:
            assert [client.read() for _ in range(101)][1:] == [0] * 100
        wait_until(lambda: resident() < idle + 15 * MB, "the memory to come back")
