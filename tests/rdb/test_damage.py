import os
import struct
import tracemalloc
from random import Random

import pytest

from slotwise.node.rdb.format import RdbError
from slotwise.node.rdb.parser import Parser, Sink
from slotwise.node.rdb.payload import dump_value, restore_value
from slotwise.node.wire.errors import CommandError
from tests.rdb.samples import COMMON, FILES, MEMBER_EXPIRY, content, filled, saved, sealed

ROUNDS = int(os.environ.get("SLOTWISE_FUZZ_ROUNDS", "300"))
HUGE = b"\x80\x7f\xff\xff\xff"


def mutated(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 5])):
        at = random.randrange(len(data) + 1)
        choices = [b"", random.randbytes(1), random.randbytes(1), b"\0", b"\xff", HUGE]
        data[at : at + random.choice([0, 1, 1, 1, 8])] = random.choice(choices)
    return bytes(data)


def assert_valid(value):
    assert isinstance(value, bytes) or not value.should_delete_key()
    assert content(restore_value(dump_value(value, False), 2**30)) == content(value)


class Validator(Sink):
    def key(self, database, key, value, deadline):
        if not key.startswith((b"string", b"stream")):
            assert_valid(value)


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\x01\x00",
        b"\x02\x00",
        b"\x02\x02\x01a\x01a",
        b"\x02\x02\x011\xc0\x01",
        b"\x04\x02\x01f\x01v\x01f\x01w",
        b"\x05\x01\x01a" + struct.pack("<d", float("nan")),
        b"\x05\x02" + (b"\x01a" + bytes(8)) * 2,
        b"\x03\x01\x01a\xfd",
        b"\x0b\x0c\x02\0\0\0\x02\0\0\0\x01\0\x01\0",
        b"\x10\x0a\x0a\0\0\0\x01\0\x81a\x02\xff",
        b"\x02\x01\x01a\xfa\x18slotwise-member-expiry-1\x0a\x01b" + bytes(8),
        b"\x0f\x00\x01\x00\x00\x00",
        b"\x00\x05abc",
        b"\x00" + HUGE,
        b"\x01" + HUGE + b"\x01a",
        b"\x00\xc3\x02" + HUGE + b"\x00a",
        b"\x00\xc3\x02\x05\xe0\xff",
    ],
)
def test_invalid_values_are_refused_without_allocating(run, body):
    tracemalloc.start()
    try:
        reply = run.raw("RESTORE", "k", 0, sealed(body))
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
    assert reply == b"-ERR Bad data format\r\n"
    assert run("DBSIZE") == 0


def test_decompression_stops_at_the_limit(run):
    run("RPUSH", "list", *[b"x" * 60000] * 20)
    payload = run("DUMP list")
    run("CONFIG SET proto-max-bulk-len 1mb")
    assert "exceeds proto-max-bulk-len" in run("RESTORE", "copy", 0, payload).message


def test_fuzzed_payloads(real_redis):
    random = Random(1)
    script = [
        "RPUSH list a 1 -5000 70000",
        "SADD integers 1 2 70000",
        "SADD set a b 1",
        "ZADD zset 1.5 a 2 b",
        "HSET hash a 1 b 2",
        "HSET expiring a 1 b 2",
        "HEXPIRE expiring 1000 FIELDS 1 a",
        "XADD stream 1-1 a 1",
        "XADD stream 1-2 b 2",
        "XGROUP CREATE stream g 0",
        "XREADGROUP GROUP g c STREAMS stream >",
    ]
    ours = filled([[line] for line in script], [["EXPIREMEMBER set a 1000"]]).connect()
    with real_redis.connect() as redis:
        for line in ["FLUSHALL", *script]:
            redis(line)
        payloads = [run("DUMP", key) for key in ours("KEYS *") for run in (ours, redis)]
        redis("FLUSHALL")
    accepted = 0
    for payload in payloads * ROUNDS:
        try:
            value = restore_value(sealed(mutated(payload[:-10], random), 14), 2**20)
        except CommandError:
            continue
        assert_valid(value)
        accepted += 1
    assert 0 < accepted < len(payloads) * ROUNDS


def test_fuzzed_files():
    random = Random(2)
    files = [path.read_bytes() for path in sorted(FILES.iterdir())]
    files.append(saved(filled(COMMON, MEMBER_EXPIRY)))
    for _ in range(ROUNDS):
        original = random.choice(files)
        damaged = mutated(original, random)
        if damaged != original:
            parser = Parser(Validator())
            parser.feed(damaged)
            with pytest.raises(RdbError):
                parser.finish()
