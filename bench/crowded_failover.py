"""What kill -9 of a primary costs a proxy that has many subscribers and blocked clients."""

import resource
import socket
import statistics
import time
from contextlib import ExitStack

from cyclopts import run
from harness import HOST

from slotwise import LocalCluster
from slotwise.node.wire.reply import encode_request

# Its slot is 0, whose primary also has the channels.
TAG = "{06S}"
_MESSAGE = encode_request([b"message", b"news", b"after"])


def pause(subscribers: int, blocked: int) -> float:
    """Seconds from the kill until every subscriber has a message that was published after it, and a
    write on that shard is answered."""
    with LocalCluster(3, 1, relays=False) as cluster, ExitStack() as stack:

        def connect(*words: str) -> socket.socket:
            client = stack.enter_context(socket.create_connection((HOST, cluster.proxy.port)))
            client.sendall(encode_request([word.encode() for word in words]))
            return client

        listeners = [connect("SUBSCRIBE", "news") for _ in range(subscribers)]
        for number in range(blocked):
            connect("BLPOP", f"{TAG}{number}", "0")
        for listener in listeners:
            listener.recv(4096)
        client = cluster.connect(cluster.proxy)
        while client.info("clients")["blocked_clients"] < blocked:
            time.sleep(0.05)
        primary = cluster.primary(TAG)
        started = time.perf_counter()
        cluster.kill(primary)
        receivers = client.publish("news", "after")
        client.set(TAG, 1)
        if receivers != subscribers or any(each.recv(4096) != _MESSAGE for each in listeners):
            raise RuntimeError("a subscriber has missed the message")
        return time.perf_counter() - started


def main(rounds: int = 3, subscribers: int = 2000, blocked: int = 1000) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    seconds = [pause(subscribers, blocked) for _ in range(rounds)]
    print(f"median {statistics.median(seconds):.3f} s, longest {max(seconds):.3f} s")


if __name__ == "__main__":
    run(main)
