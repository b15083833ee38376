"""What the placeholders of the command table stand for: few enough words that requests interact."""

import hashlib

from xxhash import xxh3_64_hexdigest

from slotwise.node.rdb.payload import dump_value
from slotwise.node.store.hash import Hash
from slotwise.node.store.set import Set

# The year 3000, so that no clock matters.
LATER = 32_503_680_000
INT64_MAX = 2**63 - 1

KEYS = {
    "string": ["s1", "s2", "s3", "number"],
    "bitmap": ["s1", "s2", "s3"],
    "hyperloglog": ["p1", "p2", "p3"],
    "list": ["l1", "l1", "l2", "l3"],
    "array": ["a1", "a1", "a1", "a2", "a3"],
    "set": ["t1", "t2", "t3", "digits"],
    "hash": ["h1", "h1", "h1", "h2", "h3"],
    "sorted-set": ["z1", "z1", "z2", "z2", "z3", "z4"],
    "geo": ["g1", "g1", "g1", "g2"],
    "stream": ["x1", "x1", "x1", "x2"],
}
ANY_KEY = sorted({key for keys in KEYS.values() for key in keys} | {"", "{t}a", "{t}b"})
# Only requests by name range use these: such a range has no meaning over mixed scores.
LEX_KEYS = ["lex1", "lex1", "lex1", "lex2", "lex-text"]

SCRIPTS = [
    "return {KEYS, ARGV}",
    "return redis.call('type', KEYS[1])",
    "return redis.call('append', KEYS[1], ARGV[1])",
    "redis.call('del', KEYS[1]); return redis.call('rpush', KEYS[#KEYS], 'a', 1.5)",
    "redis.call('incr', 'number'); return redis.error_reply('NO luck')",
    "#!lua flags=no-writes\nreturn redis.pcall('del', KEYS[1])",
    "redis.setresp(3); return {redis.call('zscore', 'z1', 'a'), true, false, 3.7}",
    "return (",
]
LIBRARIES = [
    "#!lua name=one\nredis.register_function('size', function(k) return #k end)",
    "#!lua name=two\nredis.register_function('drop', function(k) redis.call('del', k[1]) end)",
    "#!lua name=two\nredis.register_function{function_name='size', flags={'no-writes'},"
    " callback=function(k, a) return a end}",
    "return 1",
]

# Enough for the forms that large collections take.
_MANY = [f"m{number}" for number in range(130)]

SETUP = f"""
    MSET s1 Hello s2 "\\xff\\xf0\\x00" number 10 lex-text a w:a 3 w:b 1 w:c 2.5 w:1 7 w:2 -1
    PFADD p1 a b c
    RPUSH l1 a b c a 1 2
    RPUSH l2 10 2 1
    ARMSET a1 0 a 1 2.5 2 10 3 Hello 7 -7 4096 b {2**63} 0.1
    ARRING a2 3 a b c 1
    SADD t1 a b c 1
    SADD t2 b c d
    SADD t3 a {" ".join(_MANY)}
    SADD digits 10 2 1
    HSET h1 a 1 b text c 2.5
    HSET h3 {" ".join(_MANY)}
    HSET o:a f 5
    HPEXPIREAT h1 {LATER}000 FIELDS 1 a
    ZADD z1 1 a 2 b 2 c 2.5 d -3 1
    ZADD z2 1 b 5 c 0 e
    ZUNIONSTORE z4 2 z1 t3
    ZADD lex1 0 a 0 b 0 c 0 d 0 e 0 f 0 ""
    GEOADD g1 13.361389 38.115556 a 15.087269 37.502669 b 13.5 38 c 179.9 -0.1 d
    XADD x1 1-0 a 1
    XADD x1 1-1 a 2
    XADD x1 2-0 b 3
    XADD x3 {LATER}000-0 a 1
    XADD x3 IDMP p i * a 2
    XGROUP CREATE x2 g $ MKSTREAM
    XGROUP CREATE x1 g 0
    XREADGROUP GROUP g c COUNT 2 STREAMS x1 >
"""

# No number here is small enough for a deadline that passes during a test, or of a size that
# would make an offset allocate, or a count draw, without end.
ODD_WORDS = [
    *[0, -1, -2, 2**32, INT64_MAX, INT64_MAX + 1, -INT64_MAX - 1, 2**64, "9" * 30],
    *["(-", "5-*", "1--1", "1-2-3", "(0-0", "#-1", f"{2**64 - 1}-{2**64 - 1}"],
    *["", " ", "x", "+1", "01", "-0", " 1", "1 ", "1.0", "1e2", "0x10", ".5", "1e400", "1e-400"],
    *["inf", "-inf", "nan", "-", "+", "(", "[", "(1", "$", ">", "~", "=", "#", "1-", "0-0"],
    b"\xff\xfe",
]

_ITEMS = ["a", "a", "b", "b", "c", "d", "e", "", 1, 2, 10]
_INDEXES = [0, 0, 0, 1, 2, 3, 7, 40, -1, -1, -1, -2, -4, -40]
_ARRAY_INDEXES = [0, 0, 0, 1, 1, 2, 3, 4, 7, 9, 40, 4095, 4096, 2**63, 2**64 - 2, 2**64 - 1]
_FLOATS = [0, 1, 1, 2, 2.5, -3, 0.1, -0.0, 1e20, 1.5e-7, 123456.789, "inf", "-inf"]
_SCORE_BOUNDS = [0, 1, "(1", 2, "(2", 2.5, "(2.5", "(inf", "(-inf", "inf", "-inf"]
_NAME_BOUNDS = ["-", "+", "[a", "(a", "[c", "(c", "[e", "(f", "[", "("]
_NAMES = ["get", "MSET", "object|freq", "nosuch"]
_PAYLOADS = [dump_value(each, True) for each in (b"12", Set([b"a"]), Hash({b"a": b"1"}))]


def _duration(random, unit):
    """Long, and all but never the same twice: GT and LT could not tell which came out later."""
    return random.choice([0, -5]) if random.random() < 0.1 else random.randrange(1, 10**6) * unit


def _entry_id(random, step):
    """Near the newest, which rises with the steps."""
    time = max(0, 3 + step // 20 - int(random.expovariate(0.3)))
    return random.choice([time, f"{time}-0", f"{time}-1"])


def _new_entry_id(random, step):
    return f"{2 + step // 20}-*" if random.random() < 0.8 else _entry_id(random, step)


def _entry_id_or(*signs):
    def draw(random, step):
        entry_id = _entry_id(random, step)
        return random.choice([*signs, entry_id]) if random.random() < 0.8 else f"({entry_id}"

    return draw


# A list to choose from, or a function of a Random and the step's number. A placeholder is looked
# up under its command's name, then under its group's, and then alone.
WORDS = {
    "value": [*_ITEMS, "Hello", 2.5, -7, INT64_MAX, b"\x00\xff\x80", "long " * 14],
    "digest": [*map(xxh3_64_hexdigest, [b"a", b"b", b"10"]), xxh3_64_hexdigest(b"Hello").upper()],
    "bound": [0, 0, 2, 11, 200, -5, 2.5, INT64_MAX, -INT64_MAX - 1, "inf", "-inf", "1e4932"],
    "field": _ITEMS,
    "member": _ITEMS,
    "element": _ITEMS,
    "hyperloglog element": lambda random, step: random.randrange(1000),
    "integer": [0, 1, 1, 2, 5, -1, -2, -7, 200, INT64_MAX, -INT64_MAX - 1],
    "float": _FLOATS,
    "score": _FLOATS,
    "count": [0, 1, 1, 2, 2, 3, 7, 20, -1, -3],
    "index": _INDEXES,
    "start": _INDEXES,
    "end": _INDEXES,
    "array index": _ARRAY_INDEXES,
    "array start": _ARRAY_INDEXES,
    "array end": _ARRAY_INDEXES,
    # Half a million nulls would only take time.
    "argetrange start": range(12),
    "argetrange end": [*range(12), 300, 10**7],
    "array value": [*_ITEMS, "Hello", "hello", 2.5, 0.1, 0.3, -7, "-0", 1e20, "0x10", INT64_MAX],
    "size": [1, 2, 3, 3, 5, 8, 200, 0],
    "expression": ["a|b", "^h.l+O$", "[[:digit:]]{2}", r"\d\.", "^$", "[^a-c]", "(", r"(a)\1"],
    "offset": [0, 0, 1, 2, 7, 8, 21, 100],
    "bitfield offset": [0, 1, 7, 8, 21, 100, "#0", "#1", "#3"],
    "encoding": ["u1", "u4", "u8", "u63", "u64", "i1", "i5", "i8", "i32", "i64"],
    "min": ["-inf"] * 4 + _SCORE_BOUNDS,
    "max": ["+inf"] * 4 + _SCORE_BOUNDS,
    "lex-min": ["-"] * 3 + _NAME_BOUNDS,
    "lex-max": ["+"] * 3 + _NAME_BOUNDS,
    "pattern": ["*", "?", "[a-c]*", "[^a]", "?1", "\\a", "*[", "nothing"],
    "sort pattern": ["w:*", "w:*", "o:*->f", "#", "nosort"],
    "sort_ro pattern": ["w:*", "w:*", "o:*->f", "#", "nosort"],
    "config|get pattern": ["hash-max-*", "?set-max-listpack-*", "MAXMEMORY", "nosuch"],
    "cursor": [0],
    "type": ["string", "LIST", "set", "zset", "hash", "stream", "array", "nosuch"],
    "database": [0, 0, 0, 0, 1, 16],
    "payload": [*_PAYLOADS, _PAYLOADS[0][:-1] + b"?"],
    "timeout": [0.001],
    "seconds": lambda random, step: _duration(random, 1000),
    "milliseconds": lambda random, step: _duration(random, 1_000_000),
    "unix-seconds": [LATER, LATER, LATER + 1, LATER + 2, 1_000_000_000, 0],
    "unix-milliseconds": [LATER * 1000 + n for n in (0, 1, 499, 500, 1000)] + [10**12, 2**46],
    "longitude": [13, 13.4, 15, 14.123456789, -179.95, 180, 181],
    "latitude": [38, 38.1, 37.5, 37.987654321, 0, -60, 86],
    "geo float": [0, 1, 30, 200, 200, 5000, 123456.789, -1],
    "id": _entry_id,
    "new-id": ["*"],
    "xadd id": _new_entry_id,
    "xadd count": [3, 12, 15, 40, 40, 40, 40],
    "start-id": _entry_id_or("-", "-"),
    "end-id": _entry_id_or("+", "+"),
    "group-id": _entry_id_or(">", ">", ">", 0),
    "group": ["g", "g", "g", "h"],
    # In this stream, ids are ahead of the clock. So `*` is the same everywhere, and none expires.
    "producer key": ["x3"],
    "xidmprecord id": [f"{LATER}000-{sequence}" for sequence in range(4)],
    "producer": ["p", "p", "q"],
    "idempotent-id": ["i", "j", "k"],
    "xcfgset duration": [1000, 1000, 86400, 0],
    "xcfgset size": [1, 2, 100, 10001],
    "min-idle": [0, 0, 10**9, INT64_MAX],
    "consumer": ["c", "d", "e"],
    "stream value": ["v", 7, -5000, 2**40, "w" * 70, "x" * 900],
    "stream milliseconds": [0, 0, 10**9],
    "stream unix-milliseconds": [10**12, LATER * 1000],
    "xread milliseconds": [1],
    "xreadgroup milliseconds": [1],
    "script": SCRIPTS,
    "sha1": [hashlib.sha1(script.encode()).hexdigest() for script in SCRIPTS],
    "library-code": LIBRARIES,
    "library": ["one", "two"],
    "function": ["size", "drop"],
    "channel": ["news", ""],
    "message": ["hello", ""],
    "name": _NAMES,
    "command": _NAMES,
    "arg": _ITEMS,
    "category": ["geo", "Bitmap", "nosuch"],
    "username": ["default", "nobody"],
    "bits": [1, 64, 4097],
    "version": ["1.0", "1 0"],
    "client-id": [10**9],
    "section": ["server", "keyspace", "nosuch"],
    "event": ["nosuch"],
}
