"""Whether memory stays flat under a long mixed load through the proxy, with failovers.

The proxy and four of the six nodes live for the whole run, so that a leak has time to show: the
first shard is left alone, the second is frozen and handed over, and only the third is killed.
"""

import random
import statistics
import sys
from collections import Counter
from collections.abc import Awaitable, Callable
from itertools import cycle
from pathlib import Path

import trio
from cyclopts import run
from harness import Table

from slotwise import LocalCluster
from slotwise.chaos.connection import ClientConnection, NoAnswer, NotSent, Request
from slotwise.node.wire.errors import CommandError

# Few enough that every collection reaches its full size early in the run.
KEYS = 50
SAMPLE_SECONDS = 5.0
# A process is flat if it grew by less than this between the last two thirds of the run.
FLAT = 0.02
IN_SECOND_SHARD, IN_THIRD_SHARD = "c", "a"
SCRIPTS = {
    "limiter": """local count = redis.call('INCR', KEYS[1])
        if count == 1 then redis.call('PEXPIRE', KEYS[1], 3000) end return count""",
    "copier": """local text = cjson.encode({redis.call('GET', KEYS[1]), ARGV[1]})
        return redis.call('SET', KEYS[2], text:sub(1, 100))""",
}
# Each line is a pipeline. A and B become numbers below KEYS, M one below 20, and V a value.
STEADY = """
SET s:A V | GET s:A | GETRANGE s:A 0 9 | STRLEN s:A | SETRANGE s:A M x | TYPE s:A
SET e:A V PX 2000 | TTL e:A | INCR n:A | PEXPIRE n:A 5000 | INCRBYFLOAT f:A 0.1
MSET s:A V s:B V | MGET s:A s:B e:A | DEL s:B e:B | EXISTS s:A s:B
HSET h:A M V | HGETALL h:A | HINCRBY h:A n 1 | HPEXPIRE h:A 3000 FIELDS 1 M | HSCAN h:A 0
RPUSH l:A V V | LTRIM l:A -20 -1 | LRANGE l:A 0 5 | LMOVE l:A l:B LEFT RIGHT | LTRIM l:B -20 -1
SADD t:A M | SRANDMEMBER t:A | SISMEMBER t:A M | SUNIONSTORE u:A t:A t:B | SPOP t:B
ZADD z:A B M | ZRANGE z:A 0 5 WITHSCORES | ZINCRBY z:A 1 M | ZRANK z:A M | ZPOPMIN z:B
XADD x:A MAXLEN 10 * f V | XRANGE x:A - + COUNT 3 | XLEN x:A | XREAD COUNT 1 STREAMS x:A 0
PFADD p:M A | PFCOUNT p:M | SETBIT b:A B 1 | BITCOUNT b:A | GEOADD g:A M M M | GEOPOS g:A M
EVAL limiter 1 r:A | EVAL limiter 1 r:B
EVAL copier 2 s:A s:B V
MULTI | INCR m:A | DECR m:B | HSET h:B M V | EXEC
WATCH m:A | GET m:A | MULTI | INCR m:A | SET s:B V | EXEC
PUBLISH news:M V | SPUBLISH local:M V | LPUSH q:M V | LTRIM q:M 0 9
SCAN 0 COUNT 20 | RANDOMKEY | DBSIZE | LPUSH m:A wrong-type | NO-SUCH-COMMAND
"""
BLOCKING = """
BLPOP q:M q:M 0.2
BLMOVE q:M spent:M LEFT LEFT 0.2 | DEL spent:M
BZPOPMIN z:A 0.1
XREAD BLOCK 100 STREAMS x:A $
"""
# What a connection does before it goes. It does not wait long for the replies.
PASSING = """
HELLO 3 | CLIENT SETNAME visitor | GET s:A
SUBSCRIBE news:M | PSUBSCRIBE news:* | PING | PING | PING
SSUBSCRIBE local:M | PING
BLPOP never:A never:B 0
WATCH m:A m:B | MULTI | INCR m:A
"""


class Load:
    def __init__(self, cluster: LocalCluster, rate: float) -> None:
        self.answered = 0
        self.errors: Counter[str] = Counter()
        self._cluster = cluster
        self._rate = rate

    def start(self, tasks: trio.Nursery) -> None:
        for _ in range(8):
            tasks.start_soon(self._repeat, STEADY, 0.9 / 8, False)
        for _ in range(4):
            tasks.start_soon(self._repeat, BLOCKING, 0.02 / 4, False)
            tasks.start_soon(self._repeat, PASSING, 0.08 / 4, True)

    async def _repeat(self, lines: str, share: float, is_passing: bool) -> None:
        connection = ClientConnection(self._cluster, self._cluster.proxy)
        choices = lines.strip().splitlines()
        while True:
            requests = _requests(random.choice(choices))
            due = trio.current_time() + len(requests) / (self._rate * share)
            with trio.move_on_after(0.2 if is_passing else float("inf")):
                await self._send(connection, requests)
            await trio.sleep_until(due)
            if is_passing:
                connection.close()

    async def _send(self, connection: ClientConnection, requests: list[Request]) -> None:
        try:
            replies = await connection.ask(*requests)
        except (NotSent, NoAnswer):
            self.errors["connection closed"] += 1
            return
        self.answered += len(replies)
        errors = [str(reply) for reply in replies if isinstance(reply, CommandError)]
        self.errors.update(" ".join(error.split()[:3]) for error in errors)


def _requests(line: str) -> list[Request]:
    numbers = {"A": random.randrange(KEYS), "B": random.randrange(KEYS)}

    def fill(word: str) -> str:
        prefix, colon, name = word.rpartition(":")
        if name == "V":
            return "v" * random.randrange(1, 200)
        if name == "M":
            return f"{prefix}{colon}{member}"
        return SCRIPTS.get(word) or f"{prefix}{colon}{numbers.get(name, name)}"

    member = random.randrange(20)
    return [[fill(word).encode() for word in command.split()] for command in line.split("|")]


async def kill(cluster: LocalCluster) -> None:
    primary = await trio.to_thread.run_sync(cluster.primary, IN_THIRD_SHARD)
    primary.kill()
    await trio.sleep(2)
    primary.start()


async def freeze(cluster: LocalCluster) -> None:
    primary = await trio.to_thread.run_sync(cluster.primary, IN_SECOND_SHARD)
    primary.freeze()
    await trio.sleep(3)
    primary.thaw()


async def hand_over(cluster: LocalCluster) -> None:
    [replica] = await trio.to_thread.run_sync(cluster.replicas, IN_SECOND_SHARD)
    connection = ClientConnection(cluster, replica)
    [reply] = await connection.ask([b"CLUSTER", b"FAILOVER"])
    connection.close()
    assert not isinstance(reply, CommandError), reply


async def fail_over(cluster: LocalCluster, pause: float, done: Counter[str]) -> None:
    faults: list[Callable[[LocalCluster], Awaitable[None]]] = [kill, freeze, hand_over]
    for fault in cycle(faults):
        await trio.sleep(pause)
        await trio.to_thread.run_sync(cluster.wait_until_ready)
        await fault(cluster)
        done[fault.__name__] += 1


async def soak(cluster: LocalCluster, minutes: float, rate: float, pause: float) -> bool:
    """Returns whether every process that lived throughout was flat."""
    load, faults = Load(cluster, rate), Counter[str]()
    first_pids = [process.pid for process in cluster.processes]
    megabytes: list[list[float]] = [[] for _ in first_pids]
    print("seconds commands", *(process.name for process in cluster.processes), "(MB)")
    async with trio.open_nursery() as tasks:
        load.start(tasks)
        tasks.start_soon(fail_over, cluster, pause, faults)
        for sample in range(1, round(minutes * 60 / SAMPLE_SECONDS) + 1):
            await trio.sleep(SAMPLE_SECONDS)
            for process, series in zip(cluster.processes, megabytes, strict=True):
                series.append(_resident(process.pid) if process.is_running else 0.0)
            if sample * SAMPLE_SECONDS % 60 == 0:
                sizes = (f"{series[-1]:.1f}" for series in megabytes)
                print(f"{sample * SAMPLE_SECONDS:.0f}", load.answered, *sizes, flush=True)
        tasks.cancel_scope.cancel()
    print(f"{load.answered} commands; failovers {dict(faults)}; errors {dict(load.errors)}")
    return _report(cluster, first_pids, megabytes)


def _resident(pid: int) -> float:
    """In megabytes, without the pages of files: those come and go with other processes."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * 1024 / 1e6


def _report(cluster: LocalCluster, first_pids: list[int], megabytes: list[list[float]]) -> bool:
    columns = "process", "first", "second", "last", "growth", "verdict"
    table = Table(*columns, title="Median resident MB in each third of the run")
    verdicts = []
    for process, pid, series in zip(cluster.processes, first_pids, megabytes, strict=True):
        third = len(series) // 3
        sizes = [statistics.median(series[part * third :][:third]) for part in range(3)]
        growth = sizes[2] / sizes[1] - 1
        verdicts.append("restarted" if process.pid != pid else "flat" if growth < FLAT else "grows")
        table.add_row(
            process.name, *(f"{size:.1f}" for size in sizes), f"{growth:+.1%}", verdicts[-1]
        )
    table.show()
    return "grows" not in verdicts


def main(minutes: float = 30.0, rate: float = 1000.0, failover_seconds: float = 60.0) -> None:
    """--rate is in commands a second. Exits with 1 if a process keeps growing."""
    with LocalCluster(relays=False) as cluster:
        is_flat = trio.run(soak, cluster, minutes, rate, failover_seconds)
    sys.exit(0 if is_flat else 1)


if __name__ == "__main__":
    run(main)
