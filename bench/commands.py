"""Commands of every type, and large values, on one node beside Redis with its AOF on."""

import os
import random
import statistics
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Literal

from batches import Batch, drive
from cyclopts import run
from harness import REDIS, SLOTWISE, Comparison, Sample, Server, load, start, start_sharded

from slotwise import LocalCluster

# N becomes a random number below KEYS. Each command finds what those before it wrote.
COMMANDS = """
    SET s:N value:N;  GET s:N;  SET e:N value EX 900;  TTL e:N;  EXPIRE s:N 900;  EXISTS s:N
    MSET s:N a s:N b s:N c;  MGET s:N s:N s:N s:N;  GETRANGE e:N 1 3;  SETNX s:N v;  DEL gone:N
    INCR n:N;  INCRBYFLOAT f:N 0.25;  APPEND a:N xy;  SETBIT b:N 777 1;  BITCOUNT b:N
    LPUSH list item:N;  RPUSH l:N item;  LRANGE list 0 19;  LINDEX list 500;  RPOPLPUSH list list
    LLEN l:N;  RPOP list
    HSET hash field:N value;  HGET hash field:N;  HSET h:N a 1 b 2 c 3 d 4;  HINCRBY h:N a 1
    HMGET h:N a c;  HGETALL h:N
    SADD set member:N;  SISMEMBER set member:N;  SRANDMEMBER set;  SADD t:N a b c;  SMEMBERS t:N
    SINTER t:N t:N;  SREM set absent:N
    ZADD zset N member:N;  ZINCRBY zset 0.5 member:N;  ZSCORE zset member:N;  ZRANK zset member:N
    ZRANGE zset 0 9 WITHSCORES;  ZRANGEBYSCORE zset N +inf LIMIT 0 10;  ZCOUNT zset 100 N
    XADD stream * sensor N;  XRANGE stream - + COUNT 10;  XLEN stream
    PFADD hll N;  PFCOUNT hll;  GEOADD geo 13.36 38.11 place:N;  GEOPOS geo place:N
"""
VALUE_SIZES = {"1 KB": (1_000, 200_000), "100 KB": (100_000, 5_000), "10 MB": (10_000_000, 100)}
KEYS = 10_000
ACROSS_SLOTS = ("MSET", "MGET", "SINTER")
CALL = "return redis.call(unpack(ARGV))"

Way = Literal["node", "cluster", "proxy", "multi", "lua"]
Measures = dict[str, Callable[[Server], Sample]]


def main(
    way: Way = "node",
    rounds: int = 1,
    pipeline: int = 16,
    count: int = 400_000,
    values: bool = False,
) -> None:
    """Time each command.

    Parameters
    ----------
    way
        `cluster` puts both servers in cluster mode. `proxy` puts the proxy and three shards beside
        the one Redis. `multi` sends each pipeline as a transaction, and `lua` each command from
        a script.
    values
        Time SET and GET of large values, unpipelined, instead.
    """
    table = Comparison(f"{way}: --durability async against appendonly yes", rounds)
    with ExitStack() as servers:
        ours, peer = _start_both(servers, way)
        for name, measure in (_large_values() if values else _rows(way, pipeline, count)).items():
            table.add(name, ours, peer, measure)
    table.show()
    ratios = table.rate_ratios
    worst = min(ratios, key=ratios.get)
    mean = statistics.geometric_mean(ratios.values())
    print(f"{len(ratios)} rows: geometric mean {mean:.2f}, worst {ratios[worst]:.2f} ({worst})")


def _start_both(servers: ExitStack, way: Way) -> tuple[Server, Server]:
    begin = start_sharded if way == "cluster" else start
    peer = servers.enter_context(begin(REDIS, appendonly="yes"))
    if way != "proxy":
        return servers.enter_context(begin(SLOTWISE, durability="async")), peer
    cluster = servers.enter_context(LocalCluster(3, 0, relays=False, durability="async"))
    return Server(cluster.proxy.port, [process.pid for process in cluster.processes]), peer


def _rows(way: Way, pipeline: int, count: int) -> Measures:
    lines = [line.strip() for line in COMMANDS.replace("\n", ";").split(";") if line.strip()]
    if way == "cluster":
        lines = [line for line in lines if not line.startswith(ACROSS_SLOTS)]
    if way == "multi":
        return {line: partial(_in_transactions, line=line, size=pipeline) for line in lines}
    send = _from_script if way == "lua" else load
    options = {"count": count, "pipeline": pipeline, "keys": KEYS}
    return {line: partial(send, command=_randomised(line), **options) for line in lines}


def _from_script(server: Server, command: list[str], **options: int) -> Sample:
    with server.connect() as client:
        return load(server, ["EVALSHA", client.script_load(CALL), "0", *command], **options)


def _in_transactions(server: Server, line: str, size: int) -> Sample:
    def request() -> list[bytes]:
        words = _randomised(line)
        return [w.replace("__rand_int__", f"{random.randrange(KEYS):012}").encode() for w in words]

    def batches_of(client: int) -> list[Batch]:
        return [[[b"MULTI"], *(request() for _ in range(size)), [b"EXEC"]] for _ in range(12)]

    return drive(server, batches_of, 0.3)


def _randomised(line: str) -> list[str]:
    return [
        word[:-1] + "__rand_int__" if word == "N" or word.endswith(":N") else word
        for word in line.split()
    ]


def _large_values() -> Measures:
    return {
        f"{verb} {name}": partial(_load_values, verb=verb, size=size, count=count)
        for name, (size, count) in VALUE_SIZES.items()
        for verb in ("SET", "GET")
    }


def _load_values(server: Server, verb: str, size: int, count: int) -> Sample:
    # Large values fill the disk's bandwidth. Neither server is to pay for what the other left.
    os.sync()
    return load(server, ["-d", str(size), "-t", verb], count=count, keys=min(count // 10, 1000))


if __name__ == "__main__":
    run(main)
