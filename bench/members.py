"""How the cost of a command grows with its database or collection.

The engine runs in this process, without sockets. Each figure is CPU time per command, and includes
any one-off work that the first call does.
"""

import gc
import time

from cyclopts import run
from harness import Table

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
    "XRANGE stream {n} + COUNT 10",
    "XREADGROUP GROUP group consumer COUNT 1 STREAMS stream >",
    "XPENDING stream group {n} + 10",
    "XCLAIM stream group other 0 {n}",
    "XACK stream group {n}",
    "XADD stream * sensor {n}",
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
    microseconds_per_call(engine, "XADD stream {n}-* sensor {n}", size)
    microseconds_per_call(engine, "XGROUP CREATE stream group 0", 1)
    return engine


def microseconds_per_call(engine: Engine, template: str, calls: int = CALLS) -> float:
    client = engine.internal_client()
    requests = [template.format(n=number).encode().split() for number in range(calls)]
    command = lookup(requests[0])
    started = time.process_time()
    for args in requests:
        engine.dispatcher.call(client, command, args)
    elapsed = time.process_time() - started
    assert b"\r\n-" not in b"\r\n" + client.reply.take(), f"{template} failed"
    engine.space.effect_buffer.take()
    return elapsed / calls * 1e6


def main(sizes: tuple[int, ...] = (100_000, 1_000_000)) -> None:
    # A node never runs a full pass of the collector either.
    gc.disable()
    engines = [filled_engine(size) for size in sizes]
    table = Table("microseconds at", *(f"{size:,}" for size in sizes), "growth")
    for template in COMMANDS:
        costs = [microseconds_per_call(engine, template) for engine in engines]
        table.add_row(template, *(f"{cost:.2f}" for cost in costs), f"{costs[-1] / costs[0]:.1f}x")
    table.show()


if __name__ == "__main__":
    run(main)
