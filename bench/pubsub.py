"""PUBLISH of 64 bytes to a channel with 100 subscribers, on one node beside Redis."""

import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from cyclopts import run
from harness import HOST, REDIS, SLOTWISE, Comparison, Sample, Server, load, start

from slotwise.node.wire.reply import encode_request

CHANNEL, MESSAGE = "news", "m" * 64
_DELIVERY = len(encode_request([b"message", CHANNEL.encode(), MESSAGE.encode()]))


def publish(server: Server, subscribers: int, count: int, pipeline: int) -> Sample:
    """The clock stops when every subscriber has every message."""
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        sockets = [stack.enter_context(_subscribe(server)) for _ in range(subscribers)]
        received = pool.submit(_receive, sockets, count * _DELIVERY)
        command = ["PUBLISH", CHANNEL, MESSAGE]
        cpu = server.cpu_seconds()
        load(server, command, count=count, pipeline=pipeline)
        return Sample(count / received.result(), (server.cpu_seconds() - cpu) / count * 1e6)


def _subscribe(server: Server) -> socket.socket:
    subscriber = socket.create_connection((HOST, server.port))
    subscriber.sendall(encode_request([b"SUBSCRIBE", CHANNEL.encode()]))
    subscriber.recv(4096)
    return subscriber


def _receive(sockets: list[socket.socket], size: int) -> float:
    """Returns the seconds from the first byte until each socket has given `size` bytes."""
    by_descriptor = {each.fileno(): each for each in sockets}
    missing = dict.fromkeys(by_descriptor, size)
    buffer = bytearray(2**20)
    with select.epoll() as poller:
        for each in sockets:
            poller.register(each, select.EPOLLIN)
        poller.poll(10)
        started = time.perf_counter()
        while missing:
            if not (ready := poller.poll(10)):
                raise RuntimeError("messages are missing")
            for descriptor, _ in ready:
                if not (taken := by_descriptor[descriptor].recv_into(buffer)):
                    raise RuntimeError("a subscriber was dropped")
                missing[descriptor] -= taken
                if missing[descriptor] <= 0:
                    del missing[descriptor]
                    poller.unregister(descriptor)
        return time.perf_counter() - started


def main(rounds: int = 5, subscribers: int = 100, count: int = 16_000) -> None:
    table = Comparison("--durability async against appendonly yes", rounds)
    with start(SLOTWISE, durability="async") as ours, start(REDIS, appendonly="yes") as peer:
        for pipeline, messages in ((1, count), (16, 4 * count)):
            measure = partial(publish, subscribers=subscribers, count=messages, pipeline=pipeline)
            table.add(f"PUBLISH, pipeline {pipeline}", ours, peer, measure)
    table.show()


if __name__ == "__main__":
    run(main)
