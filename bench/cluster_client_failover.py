"""How long a default `RedisCluster` of redis-py waits when its key's primary gets kill -9.

The target is 0.3 s. A client that is given the old map waits a second before it asks again.
"""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event

from cyclopts import run
from harness import HOST
from redis import RedisCluster

from slotwise import LocalCluster

KEY = "counter"
TARGET_SECONDS = 0.3
# redis-py fetches the map at most once a second, and has just done so to connect.
_BEFORE_KILL_SECONDS = 1.5
_AFTER_KILL_SECONDS = 0.5
_THINKING_SECONDS = 0.005


def longest_call(client: RedisCluster, is_over: Event) -> float:
    longest = 0.0
    while not is_over.wait(_THINKING_SECONDS):
        started = time.perf_counter()
        client.incr(KEY)
        longest = max(longest, time.perf_counter() - started)
    return longest


def waits_at_a_kill(cluster: LocalCluster, count: int) -> list[float]:
    primary, is_over = cluster.primary(KEY), Event()
    with ExitStack() as stack:
        port = cluster.proxy.port + 1
        clients = [stack.enter_context(RedisCluster(HOST, port)) for _ in range(count)]
        threads = stack.enter_context(ThreadPoolExecutor(count))
        stack.callback(is_over.set)
        calls = [threads.submit(longest_call, client, is_over) for client in clients]
        time.sleep(_BEFORE_KILL_SECONDS)
        cluster.kill(primary)
        time.sleep(_AFTER_KILL_SECONDS)
    cluster.restart(primary)
    cluster.wait_until_ready()
    return [call.result() for call in calls]


def main(kills: int = 10, clients: int = 5) -> None:
    """Each client is a `RedisCluster` of its own, on a thread."""
    with LocalCluster(3, 1, relays=False) as cluster:
        waits = [wait for _ in range(kills) for wait in waits_at_a_kill(cluster, clients)]
    print(
        f"median {statistics.median(waits):.3f} s, longest {max(waits):.3f} s; of {len(waits)} "
        f"waits, {sum(wait > TARGET_SECONDS for wait in waits)} were over {TARGET_SECONDS} s "
        f"and {sum(wait > 1 for wait in waits)} over a second"
    )


if __name__ == "__main__":
    run(main)
