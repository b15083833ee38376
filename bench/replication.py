"""A primary with one replica, beside Redis with `appendfsync always` and one: 64-byte values.

For the same durability, each batch of SETs to Redis ends in `WAITAOF 1 1 0`, which
redis-benchmark cannot send. So one small load generator drives both.
"""

import random
import select
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import IO

from cyclopts import run
from harness import HOST, SLOTWISE, Comparison, Sample, Server, durable_redis, load, start

from slotwise.local.cluster import LocalCluster
from slotwise.local.ports import claim_free_ports
from slotwise.node.wire.reply import encode_request

KEYS = 100_000
VALUE = b"v" * 64
SET = ["SET", "key:__rand_int__", VALUE.decode()]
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
    with durable_redis() as pair:
        yield _wait_for([pair], partial(_leads, replicas=1))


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


def write_durably(
    server: Server, clients: int, pipeline: int, seconds: float, redis: Server
) -> Sample:
    """Each client sends a batch, and the next when the whole of it is answered as expected."""
    needs_wait = server is redis
    answer = b"+OK\r\n" * pipeline + b"*2\r\n:1\r\n:1\r\n" * needs_wait
    batches = _batches(pipeline, needs_wait)
    with ExitStack() as stack:
        address = HOST, server.port
        sockets = [stack.enter_context(socket.create_connection(address)) for _ in range(clients)]
        return _sample(server, lambda: pipeline * _drive(sockets, batches, answer, seconds))


def pipe_in(server: Server, requests: IO[bytes], count: int) -> Sample:
    """`redis-cli --pipe`, into an empty database."""

    def send() -> int:
        command = ["redis-cli", "-h", HOST, "-p", str(server.port), "--pipe"]
        subprocess.run(command, stdin=requests, stdout=subprocess.DEVNULL, check=True)
        return count

    _empty(server)
    requests.seek(0)
    sample = _sample(server, send)
    _empty(server)
    return sample


def _empty(server: Server) -> None:
    """Returns once the server is at rest, so that it takes nothing from the other's round."""
    with server.connect() as client:
        client.flushall()
    before = 0.0
    while (used := server.cpu_seconds()) > before + 0.02:
        before = used
        time.sleep(0.1)


def _sample(server: Server, work: Callable[[], int]) -> Sample:
    """`work` returns how many SETs it has made."""
    cpu, started = server.cpu_seconds(), time.monotonic()
    count = work()
    elapsed = time.monotonic() - started
    return Sample(count / elapsed, (server.cpu_seconds() - cpu) / count * 1e6)


@cache
def _batches(pipeline: int, needs_wait: bool) -> list[bytes]:
    wait = encode_request([b"WAITAOF", b"1", b"1", b"0"]) * needs_wait
    keys = range(KEYS)
    return [_sets(random.choices(keys, k=pipeline)) + wait for _ in range(_DISTINCT_BATCHES)]


def _sets(numbers: Iterable[int]) -> bytes:
    return b"".join(encode_request([b"SET", b"key:%012d" % each, VALUE]) for each in numbers)


def _drive(
    clients: list[socket.socket], batches: list[bytes], answer: bytes, seconds: float
) -> int:
    """Returns how many batches were answered."""
    by_descriptor = {client.fileno(): client for client in clients}
    received = dict.fromkeys(by_descriptor, b"")
    answered, end = 0, time.monotonic() + seconds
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


def compare_writes(ours: Server, rounds: int, seconds: float, piped: int) -> None:
    equal = Comparison("Against Redis with WAITAOF; CPU of both nodes", rounds)
    weaker = Comparison("Against Redis that does not wait for its replica", rounds)
    with redis_pair() as peer, tempfile.TemporaryFile() as requests:
        for clients, pipeline in ((4, 1), (4, 16), (50, 1), (50, 16)):
            write = partial(
                write_durably, clients=clients, pipeline=pipeline, seconds=seconds, redis=peer
            )
            equal.add(f"SET, {clients} clients, pipeline {pipeline}", ours, peer, write)
        for pipeline in (1, 16):
            count = int(2000 * seconds) * pipeline
            write = partial(load, command=SET, count=count, pipeline=pipeline, clients=1)
            weaker.add(f"SET, one client, pipeline {pipeline}", ours, peer, write)
        if piped:
            requests.write(_sets(range(piped)))
            pipe = partial(pipe_in, requests=requests, count=piped)
            weaker.add(f"redis-cli --pipe of {piped:,} SETs", ours, peer, pipe)
            with LocalCluster(3, 1, relays=False) as cluster:
                proxy = Server(cluster.proxy.port, [each.pid for each in cluster.processes])
                weaker.add("the same through a proxy to three shards", proxy, peer, pipe)
    equal.show()
    weaker.show()


def compare_reads(ours: Server, rounds: int, reads: int) -> None:
    lease = Comparison("A primary with a replica against one without", rounds)
    with slotwise_shard(0) as alone:
        for server in (ours, alone):
            load(server, SET, count=reads, pipeline=16)
        for pipeline, count in ((1, reads // 8), (16, reads)):
            get = partial(load, command=["GET", "key:__rand_int__"], count=count)
            lease.add(f"GET, pipeline {pipeline}", ours, alone, partial(get, pipeline=pipeline))
    lease.show()


def main(
    rounds: int = 5, seconds: float = 1.5, piped: int = 1_000_000, reads: int = 1_000_000
) -> None:
    """With --piped 0 or --reads 0, that part is left out."""
    with slotwise_shard(1) as ours:
        compare_writes(ours, rounds, seconds, piped)
        if reads:
            compare_reads(ours, rounds, reads)


if __name__ == "__main__":
    run(main)
