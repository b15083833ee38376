"""How the cost of a command grows with its database or collection.

Run `python -m bench.members [SIZE ...]`. The engine runs in this process, without sockets. Each
figure is CPU time per command, and includes any one-off work that the first call does.
"""

import gc
import sys
import time

from slotwise.node.commands.table import lookup
from slotwise.node.config.settings import Config
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Clock, Host
from slotwise.node.server.build import build_node
from slotwise.node.store.hash import Hash
from slotwise.node.store.item_list import ItemList
from slotwise.node.store.set import Set
from slotwise.node.store.sorted_set import SortedSet

CALLS = 20_000
# {n} is the number of the call.
COMMANDS = [
    "SCAN 0",
    "RANDOMKEY",
    "HSET hash m{n} value",
    "HGET hash m{n}",
    "HSCAN hash {n}",
    "HRANDFIELD hash 5 WITHVALUES",
    "HEXPIRE hash 1000 FIELDS 1 m{n}",
    "HDEL hash m{n}",
    "SADD set new{n}",
    "SISMEMBER set m{n}",
    "SSCAN set {n}",
    "SRANDMEMBER set 5",
    "SINTER set few",
    "SDIFF few set",
    "SINTERCARD 2 set set LIMIT 5",
    "EXPIREMEMBER set m{n} 1000",
    "SPOP set",
    "LINDEX list {n}",
    "LRANGE list -10 -1",
    "LPUSH list new",
    "LREM list 1 new",
    "LINSERT list AFTER m0 new",
    "LTRIM list 1 -1",
    "LMOVE list list RIGHT LEFT",
    "ZRANK zset m{n}",
    "ZRANGEBYSCORE zset {n} +inf LIMIT 5000 10",
    "ZCOUNT zset {n} +inf",
    "ZSCAN zset {n}",
    "ZINTERCARD 2 zset zset LIMIT 5",
    "ZINCRBY zset 7777 m{n}",
    "ZPOPMIN zset",
]


def filled_engine(size: int) -> Engine:
    engine = build_node(Config(), Clock(), Host()).engine
    names = [b"m%d" % number for number in range(size)]
    db = engine.space.databases[0]
    for name in names:
        db.put(b"{one slot}" + name, b"value")
    db.put(b"hash", Hash(dict.fromkeys(names, b"value")))
    db.put(b"set", Set(names))
    db.put(b"few", Set(names[:5]))
    db.put(b"list", ItemList(names.copy()))
    zset = SortedSet()
    for number, name in enumerate(names):
        zset.add(name, float(number * 7919 % size))
    db.put(b"zset", zset)
    return engine


def microseconds_per_call(engine: Engine, template: str) -> float:
    client = engine.internal_client()
    requests = [template.format(n=number).encode().split() for number in range(CALLS)]
    command = lookup(requests[0])
    started = time.process_time()
    for args in requests:
        engine.dispatcher.call(client, command, args)
    elapsed = time.process_time() - started
    assert b"\r\n-" not in b"\r\n" + client.reply.take(), f"{template} failed"
    engine.space.effect_buffer.take()
    return elapsed / CALLS * 1e6


def main(sizes: list[int]) -> None:
    # A node never runs a full pass of the collector either.
    gc.disable()
    engines = [filled_engine(size) for size in sizes]
    print(f"{'microseconds at':42}" + "".join(f"{size:>12,}" for size in sizes) + "   growth")
    for template in COMMANDS:
        costs = [microseconds_per_call(engine, template) for engine in engines]
        cells = "".join(f"{cost:12.2f}" for cost in costs)
        print(f"{template:42}{cells}{costs[-1] / costs[0]:8.1f}x")


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [100_000, 1_000_000])
