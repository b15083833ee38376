"""Thirty equally hot hash tags start on one of three shards: how evenly and how soon they spread.

Clients increment the tags' counters through the proxy, and check every reply. The other keys are
cold. Without --auto, `slotwise cluster rebalance --by load` does the work.
"""

import itertools
import subprocess
import sys
import threading
import time
from collections import Counter

import redis
from cyclopts import run
from harness import PROGRAM

from slotwise.cluster.map import ClusterMap
from slotwise.cluster.slots import SLOT_COUNT, key_slot
from slotwise.local.cluster import LocalCluster

TAGS = 30
MOST_ON_A_SHARD = 12
CLIENTS = 3
SECONDS = 60


def hot_tags() -> list[bytes]:
    names = (b"tenant%d" % number for number in itertools.count())
    return list(itertools.islice((n for n in names if key_slot(n) < SLOT_COUNT // 3), TAGS))


class Counting(threading.Thread):
    """It increments each key in turn, and notes any reply but the next number."""

    def __init__(self, client: redis.Redis, keys: list[bytes]) -> None:
        super().__init__(daemon=True)
        self.answered, self.longest, self.is_over = 0, 0.0, False
        self.errors: list[object] = []
        self._client, self._keys = client, keys

    def run(self) -> None:
        expected: Counter[bytes] = Counter()
        while not self.is_over and not self.errors:
            pipeline, began = self._client.pipeline(transaction=False), time.monotonic()
            for key in self._keys:
                pipeline.incr(key)
            try:
                replies = pipeline.execute(raise_on_error=False)
            except redis.RedisError as error:
                replies = [error] * len(self._keys)
            for key, reply in zip(self._keys, replies, strict=True):
                expected[key] += 1
                self.errors += [reply] * (reply != expected[key])
            self.answered += len(replies)
            self.longest = max(self.longest, time.monotonic() - began)


def map_of(cluster: LocalCluster) -> ClusterMap:
    with cluster.connect(cluster.nodes[0]) as client:
        return ClusterMap.decode(client.execute_command("CLUSTER", "WATCHMAP"))


def tags_by_shard(cluster: ClusterMap, tags: list[bytes]) -> list[int]:
    owners = [cluster.slot_table[key_slot(tag)] for tag in tags]
    return [owners.count(index) for index in range(len(cluster.shards))]


def main(auto: bool = False, hot_key: bool = False, cold: int = 30_000, rest: float = 30) -> None:
    """--auto uses auto-balance, and watches it for --rest seconds more. With --hot-key, one key has
    most of the load. --cold is the number of other keys."""
    tags = hot_tags()
    with LocalCluster(3, 1, relays=False) as cluster, cluster.connect(cluster.proxy) as client:
        for first in range(0, cold, 1000):
            client.mset({f"cold:{number}": bytes(100) for number in range(first, first + 1000)})
        crowd = []
        for number in range(CLIENTS):
            keys = [b"{%b}:%d" % (tag, number) for tag in tags]
            keys += [b"{%b}:star" % tags[0]] * (200 if hot_key and not number else 0)
            crowd.append(Counting(cluster.connect(cluster.proxy), keys))
            crowd[-1].start()
        address = f"{cluster.host}:{cluster.proxy.port}"
        rebalance = [*PROGRAM, "cluster", "rebalance", "--by", "load"]
        start, began = map_of(cluster), time.monotonic()
        if auto:
            client.config_set("auto-balance", "load")
            while time.monotonic() - began < SECONDS:
                if (now := map_of(cluster)).revision > start.revision and not now.moves:
                    break
                time.sleep(0.1)
        else:
            subprocess.run([*rebalance, "--address", address], check=True)
        seconds, spread = time.monotonic() - began, map_of(cluster)
        if auto:
            time.sleep(rest)
        else:
            subprocess.run([*rebalance, "--address", address], check=True)
        end, lasted = map_of(cluster), time.monotonic() - began
        for each in crowd:
            each.is_over = True
            each.join()
        for log in sorted(cluster.logs.iterdir()):
            sys.stdout.writelines(
                line for line in log.read_text().splitlines(True) if "Auto" in line
            )
    errors = [error for each in crowd for error in each.errors]
    counts = tags_by_shard(spread, tags)
    moved = sum(a != b for a, b in zip(start.slot_table, spread.slot_table, strict=True))
    print(f"Tags by shard: {tags_by_shard(start, tags)}, and after {seconds:.1f} s {counts}")
    print(f"Slots moved: {moved}. Ranges: {sum(len(shard.slots) for shard in end.shards)}.")
    print(f"Orders in the next {lasted - seconds:.0f} s: {end.revision - spread.revision}")
    print(f"Commands a second: {sum(each.answered for each in crowd) / lasted:,.0f}")
    print(f"Longest pipeline: {max(each.longest for each in crowd) * 1000:.0f} ms")
    print(f"Errors and wrong replies: {len(errors)} {errors[:3] or ''}")
    is_even = hot_key or max(counts) <= MOST_ON_A_SHARD
    sys.exit(bool(errors) or seconds > SECONDS or not is_even)


if __name__ == "__main__":
    run(main)
