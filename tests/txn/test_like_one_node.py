"""Whatever spans shards must give the replies, the state and the events of a single engine."""

from random import Random

import pytest

from slotwise.node.commands import table
from slotwise.node.commands.table import ALL_COMMANDS
from slotwise.node.store.events import KeyListener
from slotwise.node.txn import key_copies
from slotwise.node.txn.footprint import _KEYSPACE_WIDE, is_keyless
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.inline import split_words
from slotwise.node.wire.responses import decode
from tests.support.local import LocalNode
from tests.txn.harness import Caller, engines, key_on

FAR = 4_000_000_000_000
FILLERS = {
    "s": ["SET @ abcdef", f"PEXPIREAT @ {FAR}"],
    "l": ["RPUSH @ 3 1 2"],
    "e": ["SADD @ 1 2 #", f"PEXPIREMEMBERAT @ 2 {FAR}"],
    "z": ["ZADD @ 1 1 2 b # c"],
    "g": ["GEOADD @ 13.3 38.1 a 15.0 37.# b"],
    "h": ["HSET @ f # g 2", f"HPEXPIREAT @ {FAR} FIELDS 1 g"],
    "p": ["PFADD @ a b #"],
    "x": ["XADD @ 1-1 f v", "XADD @ 2-# f w", "XGROUP CREATE @ g 0"],
}
KEYS = {kind: [key_on(shard, kind) for shard in (0, 1, 2)] for kind in [*FILLERS, "n"]}
ALL_KEYS = [key for keys in KEYS.values() for key in keys]

# @ and a letter stand for a key that is most often of that type; `n` for one that starts absent.
REQUESTS = """
MGET @s @n @s @l @s | MSET @s 1 @n 2 @l 3 | MSET @s 1 @n | MSETNX @n 1 @n 2 | MSETNX @n 1 @s 2
MSETNX @n 1 @n | MSETEX 2 @s 1 @n 2 PXAT 4000000000000 | MSETEX 2 @s 1 @s 2 XX KEEPTTL
MSETEX 2 @n 1 @n nx NX | MSETEX 2 @s 1 @n 2 EX 0 | MSETEX 3 @s 1 @n 2
DEL @s @l @n @s | UNLINK @e @z | EXISTS @s @s @n @x | TOUCH @l @n @h
RENAME @l @n | RENAME @s @z | RENAME @x @n | RENAME @h @s | RENAME @e @n | RENAMENX @z @n
RENAMENX @z @s | COPY @h @n | COPY @e @l REPLACE | COPY @s @s DB 1 | COPY @x @n DB 9 | MOVE @l 1
LMOVE @l @l LEFT RIGHT | LMOVE @l @n right left | LMOVE @l @l UP LEFT | RPOPLPUSH @l @l
BLMOVE @l @n LEFT LEFT 0.001 | BRPOPLPUSH @l @l 0.001 | BRPOPLPUSH @l @l -1
LMPOP 3 @n @l @l LEFT COUNT 2 | LMPOP 2 @l @l NEITHER | BLMPOP 0.001 2 @n @l RIGHT
BLPOP @n @l @l 0.001 | BRPOP @n @n 0.001 | BLPOP @l @l soon
ZMPOP 2 @n @z MAX COUNT 5 | BZMPOP 0.001 2 @n @z MIN | BZPOPMIN @n @z 0.001 | BZPOPMAX @z @z 0.001
SMOVE @e @e 2 | SMOVE @e @n 2 | SMOVE @e @e 4 | SMOVE @n @l 1
SINTER @e @e | SUNION @e @n @e | SDIFF @e @e | SINTERCARD 2 @e @e LIMIT 1
SINTERSTORE @l @e @e | SUNIONSTORE @e @e @e | SDIFFSTORE @s @e @e
ZUNION 2 @z @e WITHSCORES | ZINTER 2 @z @z WEIGHTS 2 3 WITHSCORES | ZDIFF 2 @z @z
ZUNIONSTORE @z 3 @z @z @e AGGREGATE MAX | ZINTERSTORE @n 2 @z @z | ZDIFFSTORE @s 2 @z @z
ZINTERCARD 2 @z @z | ZUNIONSTORE @n 5 @z | ZRANGESTORE @n @z 0 1 | ZRANGESTORE @z @z 9 8
BITOP XOR @n @s @s | BITOP NOT @s @n | LCS @s @s IDX
PFCOUNT @p @p @n | PFMERGE @p @p @p | PFMERGE @n @p
GEOSEARCHSTORE @n @g FROMLONLAT 15 37 BYRADIUS 200 km STOREDIST
GEORADIUS @g 15 37 900 km STORE @n | GEORADIUSBYMEMBER @g a 900 km STOREDIST @l
SORT @l STORE @n | SORT @l BY w* GET o*->f GET # | SORT_RO @e BY w* DESC GET w*
SORT @l BY o*->f GET w* LIMIT 0 2 STORE @s
XREAD COUNT 1 STREAMS @x @n @x 0 0 1-1 | XREAD BLOCK 1 STREAMS @x @x $ + | XREAD STREAMS @x @x 0 y
XREADGROUP GROUP g c COUNT 1 STREAMS @x @x > > | XREADGROUP GROUP g d BLOCK 1 STREAMS @x @x > 0
EVAL "return {redis.call('incr', KEYS[1]), redis.pcall('lpop', KEYS[2])}" 2 @n @l
EVAL_RO "return redis.call('mget', KEYS[1], KEYS[2])" 2 @s @s
EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 2 @s @s | EVALSHA_RO 00 2 @s @s
FCALL swap 2 @s @s | FCALL_RO swap 2 @s @s
DBSIZE | KEYS [ln]* | SWAPDB 0 1 | SWAPDB 0 7 | FLUSHDB | FLUSHALL | FLUSHDB NOW | SELECT 1
INCR @n | LPUSH @l 7 | HGETALL @h | ECHO here | PUBLISH news x
"""
TEMPLATES = [each.strip() for line in REQUESTS.strip().splitlines() for each in line.split("|")]
LIBRARY = """#!lua name=lib
redis.register_function('swap', function(keys)
  return redis.call('set', keys[1], redis.call('getset', keys[2], 'x') or '') end)"""
UNDECLARED = "redis.call('append', 'o9', 'x') return redis.pcall(unpack(ARGV))"
UNORDERED = (b"SINTER", b"SUNION", b"SDIFF", b"KEYS")


class Events(KeyListener):
    def __init__(self):
        self.by_key = {}

    def key_event(self, db, key, event_class, event):
        # A member's expiry follows it to another shard in a step of its own.
        if event not in (b"keymiss", b"sexpire"):
            self.by_key.setdefault((db.index, key), []).append(event)


class Pair:
    def __init__(self, sim, protocol):
        self._sim = sim
        self.random = Random(protocol)
        self.node = LocalNode(databases=3, enable_debug_command="yes")
        self.one, self.many = self.node.connect(), Caller(sim)
        self._engines = [self.node.engine], engines(sim)
        self.events = Events(), Events()
        for group, events in zip(self._engines, self.events, strict=True):
            for engine in group:
                engine.space.listen(events)
        self.one("HELLO", protocol), self.many("HELLO", protocol)
        self.multi([[b"FUNCTION", b"LOAD", LIBRARY.encode()]])

    def fill(self):
        lines = ["SELECT 0", "FLUSHALL", "MSET w1 9 w2 5 w3 7", "HSET o1 f 4", "HSET o2 f 3"]
        for kind, fillers in FILLERS.items():
            for number, key in enumerate(KEYS[kind], 3):
                lines += [f.replace("@", key.decode()).replace("#", str(number)) for f in fillers]
        self.multi([split_words(line.encode()) for line in lines])

    def request(self, template):
        def key(word):
            return self.random.choice(
                KEYS[chr(word[1])] if self.random.random() < 0.9 else ALL_KEYS
            )

        return [key(word) if word[:1] == b"@" else word for word in split_words(template.encode())]

    def run(self, args):
        expected = self.one.raw(*args)
        if expected is None:
            self.node.advance(0.01)
            expected = self.one.read_raw()
        found = self.many.raw(*args)
        assert comparable(found, args) == comparable(expected, args), args
        self.compare(args)

    def multi(self, requests):
        for args in [[b"MULTI"], *requests]:
            self.one(*args)
        self.many.post_multi(*requests)
        expected, found = self.one.raw("EXEC"), self.many.read_raw()
        words = [word for args in requests for word in args]
        assert comparable(found, words) == comparable(expected, words), requests
        self.compare(requests)

    def compare(self, cause):
        self._sim.wait(lambda: not any(each.space.has_locks for each in self._engines[1]))
        assert self.events[1].by_key == self.events[0].by_key, cause
        changed = list(self.events[0].by_key)
        self.events[0].by_key, self.events[1].by_key = {}, {}
        one, many = (contents(group, changed) for group in self._engines)
        assert many == one, cause


def comparable(reply, words):
    return sorted(reply.split(b"\r\n")) if set(words) & set(UNORDERED) else reply


def contents(group, changed):
    found = {}
    for engine in group:
        for db in engine.space.databases:
            for key in db.table.all_keys():
                found[db.index, key] = (db.index, key) in changed and describe(engine, db, key)
    return found


def describe(engine, db, key):
    client = engine.internal_client()
    client.db = db

    def ask(*args):
        engine.dispatcher.call(client, table.lookup(list(args)), list(args))
        reply = decode(client.reply.take())
        return reply.message if isinstance(reply, CommandError) else reply

    value = ask(b"DEBUG", b"DIGEST-VALUE", key)
    if ask(b"TYPE", key) == b"stream":
        value = ask(b"XRANGE", key, b"-", b"+"), ask(b"XINFO", b"GROUPS", key)
    return value, db.deadline(key), ask(b"PEXPIRETIMEMEMBER", key, b"2")


def test_the_requests_cover_every_command_that_can_span_shards():
    spanning = {
        command.name
        for command in table.ALL_COMMANDS
        if not (is_keyless(command) or command.sole_key)
    }
    tested_elsewhere = {"watch", "randomkey", "scan", "migrate"}
    covered = {template.split()[0].lower() for template in TEMPLATES}
    keyspace_wide = {each.name for each in ALL_COMMANDS if each.span in _KEYSPACE_WIDE}
    assert (spanning | keyspace_wide) - covered <= tested_elsewhere


@pytest.mark.parametrize(("protocol", "largest_copy"), [(2, 0), (3, 4096)])
def test_each_command(sim, monkeypatch, protocol, largest_copy):
    monkeypatch.setattr(key_copies, "_LARGEST_COPY", largest_copy)
    pair = Pair(sim, protocol)
    for number, template in enumerate(TEMPLATES):
        if number % 4 == 0:
            pair.fill()
        for _ in range(3):
            pair.run(pair.request(template))


def test_each_command_inside_multi(sim):
    pair = Pair(sim, 2)
    for _ in range(2):
        templates = pair.random.sample(TEMPLATES, len(TEMPLATES))
        for start in range(0, len(templates), 6):
            pair.fill()
            pair.multi([pair.request(template) for template in templates[start : start + 6]])


def test_each_command_from_a_script_that_declares_no_keys(sim):
    pair = Pair(sim, 2)
    for number, template in enumerate(TEMPLATES):
        if number % 8 == 0:
            pair.fill()
        pair.run([b"EVAL", UNDECLARED.encode(), b"0", *pair.request(template)])
