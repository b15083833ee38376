"""A primary with one replica, beside Redis at the same durability: 50 clients, 64-byte values.

Redis runs with `appendfsync always`, and each batch of SETs ends in `WAITAOF 1 1 0`, which
redis-benchmark cannot send. So one small load generator drives both.
"""

import random
import select
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from cyclopts import run
from harness import HOST, REDIS, SLOTWISE, Comparison, Sample, Server, load, start

from slotwise.local.ports import claim_free_ports
from slotwise.node.wire.reply import encode_request

CLIENTS = 50
KEYS = 100_000
VALUE = b"v" * 64
_DISTINCT_BATCHES = 20_000


@contextmanager
def slotwise_shard(replicas: int) -> Iterator[Server]:
    """The primary, with the processes of all its nodes."""
    first, claim = claim_free_ports(HOST, replicas + 1)
    ports = range(first, first + replicas + 1)
    seeds = ",".join(f"{HOST}:{port}" for port in ports)
    shape = {"cluster_enabled": "yes", "seeds": seeds, "shards": 1, "replicas": replicas}
    with claim, ExitStack() as stack:
        nodes = [stack.enter_context(start(SLOTWISE, port=port, **shape)) for port in ports]
        primary = _wait_for(nodes, lambda info: "shard_term" in info and _leads(info, replicas))
        yield Server(primary.port, [pid for node in nodes for pid in node.pids])


@contextmanager
def redis_pair() -> Iterator[Server]:
    durable = {"appendonly": "yes", "appendfsync": "always", "repl_diskless_sync_delay": 0}
    with start(REDIS, **durable) as primary, start(REDIS, **durable) as replica:
        with replica.connect() as client:
            client.replicaof(HOST, primary.port)
        _wait_for([primary], partial(_leads, replicas=1))
        yield Server(primary.port, primary.pids + replica.pids)


def _leads(info: dict[str, object], replicas: int) -> bool:
    online = [name for name in info if name.startswith("slave") and "online" in str(info[name])]
    return info["role"] == "master" and len(online) == replicas


def _wait_for(servers: list[Server], condition: Callable[[dict[str, object]], bool]) -> Server:
    while True:
        for server in servers:
            with server.connect() as client:
                if condition(client.info("replication")):
                    return server
        time.sleep(0.01)


def write_durably(server: Server, pipeline: int, seconds: float, needs_wait: bool) -> Sample:
    """Each client sends a batch, and the next when the whole of it is answered as expected."""
    wait = encode_request([b"WAITAOF", b"1", b"1", b"0"]) * needs_wait
    answer = b"+OK\r\n" * pipeline + b"*2\r\n:1\r\n:1\r\n" * needs_wait
    batches = [_sets(pipeline) + wait for _ in range(_DISTINCT_BATCHES)]
    with ExitStack() as stack:
        address = HOST, server.port
        clients = [stack.enter_context(socket.create_connection(address)) for _ in range(CLIENTS)]
        cpu, started = server.cpu_seconds(), time.monotonic()
        count = pipeline * _drive(clients, batches, answer, started + seconds)
        elapsed = time.monotonic() - started
        return Sample(count / elapsed, (server.cpu_seconds() - cpu) / count * 1e6)


def _sets(count: int) -> bytes:
    keys = (b"key:%012d" % random.randrange(KEYS) for _ in range(count))
    return b"".join(encode_request([b"SET", key, VALUE]) for key in keys)


def _drive(clients: list[socket.socket], batches: list[bytes], answer: bytes, end: float) -> int:
    """Returns how many batches were answered."""
    by_descriptor = {client.fileno(): client for client in clients}
    received = dict.fromkeys(by_descriptor, b"")
    answered = 0
    with select.epoll() as poller:
        for client, batch in zip(clients, batches, strict=False):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            poller.register(client, select.EPOLLIN)
            client.sendall(batch)
        while time.monotonic() < end:
            for descriptor, _ in poller.poll(1):
                client = by_descriptor[descriptor]
                data = received[descriptor] + (chunk := client.recv(4096))
                if data == answer:
                    data, answered = b"", answered + 1
                    client.sendall(batches[answered % _DISTINCT_BATCHES])
                elif not (chunk and answer.startswith(data)):
                    raise RuntimeError(f"unexpected reply {data!r}")
                received[descriptor] = data
    return answered


def main(rounds: int = 5, seconds: float = 3.0, reads: int = 1_000_000) -> None:
    writes = Comparison(
        "Defaults against appendfsync always and WAITAOF; CPU of both nodes", rounds
    )
    lease = Comparison("A primary with a replica against one without", rounds)
    with slotwise_shard(1) as ours:
        with redis_pair() as peer:
            for pipeline in (1, 16):

                def measure(server: Server, pipeline: int = pipeline) -> Sample:
                    return write_durably(server, pipeline, seconds, needs_wait=server is peer)

                writes.add(f"SET, pipeline {pipeline}", ours, peer, measure)
        with slotwise_shard(0) as alone:
            for server in (ours, alone):
                load(server, ["SET", "key:__rand_int__", "v" * 64], count=reads, pipeline=16)
            for pipeline, count in ((1, reads // 8), (16, reads)):
                get = partial(load, command=["GET", "key:__rand_int__"], count=count)
                lease.add(f"GET, pipeline {pipeline}", ours, alone, partial(get, pipeline=pipeline))
    writes.show()
    lease.show()


if __name__ == "__main__":
    run(main)
