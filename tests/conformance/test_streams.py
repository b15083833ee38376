"""What generated requests seldom reach: stream state that passes through files, and waits."""

from random import Random

import pytest

from tests.conformance.vocabulary import LATER
from tests.rdb.samples import loaded, saved
from tests.support.local import LocalNode, words
from tests.support.processes import Connection, start_redis, wait_until

STATE = f"""
    XADD s {LATER}000-0 a 1
    XCFGSET s IDMP-DURATION 500 IDMP-MAXSIZE 3
    XADD s IDMP p i * a 2
    XADD s IDMPAUTO p * a 3 b {"4" * 300} a 3
    XADD s IDMP 7 8 * a 5
    XADD s IDMP 7 8 * a 5
    XGROUP CREATE s g 0
    XREADGROUP GROUP g "" STREAMS s >
    XNACK s g FATAL IDS 2 {LATER}000-3 {LATER}000-1
"""
# Each answer depends on that state.
PROBES = f"""
    XADD s IDMP p i * x y
    XADD s IDMPAUTO p * b {"4" * 300} a 3 a 3
    XADD s IDMPAUTO p * b {"4" * 300}
    XADD s IDMP p j * x y
    XADD s IDMP p i * x y
    XPENDING s g
    XREADGROUP GROUP g c COUNT 1 CLAIM 900000 STREAMS s >
    XINFO STREAM s FULL
    XREADGROUP GROUP g c CLAIM 0 STREAMS s >
"""


def lines(script):
    return [words(line.strip()) for line in script.strip().splitlines()]


def same_ids(pair, script):
    """`Pair` takes the reply to any `*` for chance."""
    for request in lines(script):
        if request[0] == b"XADD":
            [(ours, theirs)] = pair.exchange([request])
            assert ours == theirs, request
        else:
            pair.same(request)


def test_payloads_carry_producers_and_released_entries_both_ways(pair):
    pair.reset(2)
    same_ids(pair, STATE)
    ours, theirs = pair.ours("DUMP s"), pair.redis("DUMP s")
    assert ours[:1] + ours[-10:-8] == theirs[:1] + theirs[-10:-8]
    assert pair.ours("RESTORE", "s", 0, theirs, "REPLACE") == b"OK"
    assert pair.redis("RESTORE", "s", 0, ours, "REPLACE") == b"OK"
    same_ids(pair, PROBES)


def test_files_carry_producers_and_released_entries_both_ways(tmp_path):
    node, dump = LocalNode(), tmp_path / "dump.rdb"
    run = node.connect()
    for request in lines(STATE):
        run(*request)
    dump.write_bytes(saved(node))
    with start_redis(tmp_path, sanitize_dump_payload="yes") as redis, redis.connect() as theirs:
        assert theirs("SAVE") == b"OK"
    assert loaded(dump.read_bytes()).connect()("DUMP s") == run("DUMP s")


@pytest.mark.parametrize("pair", ["node"], indirect=True)
@pytest.mark.parametrize("policy", ["DELREF", "ACKED"])
def test_trims_around_pending_entries(pair, policy):
    random = Random(policy)
    for _ in range(12):
        pair.reset(2)
        pair.same(*(words("XADD", "s", number, "a", "b") for number in range(1, 25)))
        for group in "gh":
            pair.script(f"XGROUP CREATE s {group} 0")
            pair.script(f"XREADGROUP GROUP {group} c COUNT {random.randint(15, 24)} STREAMS s >")
            pair.same(words("XACK", "s", group, *random.sample(range(1, 25), 19)))
        pair.same(words("XDEL", "s", *random.sample(range(1, 25), 3)))
        bound = f"{random.choice(['MAXLEN', 'MINID'])} ~ {random.randrange(24)}"
        pair.script(f"XTRIM s {bound} LIMIT {random.choice([0, 0, 3, 9])} {policy}")
        assert pair.keys() == [b"s"]
        pair.same_values([b"s"])


@pytest.mark.parametrize(
    ("idle", "cause", "expected"),
    [
        (100, "PING", b"1-0"),
        (10**9, "XNACK b g FAIL IDS 1 1", b"1-0"),
        (10**9, "XGROUP DESTROY b g", b"NOGROUP"),
    ],
)
def test_a_consumer_that_waits_on_several_shards_is_woken(three_shards, idle, cause, expected):
    port = three_shards.proxy.port
    with Connection(port) as run, Connection(port) as reader:
        run("FLUSHALL")
        for key in "abc":
            run(f"XGROUP CREATE {key} g $ MKSTREAM")
        run("XADD b 1 a b")
        run("XREADGROUP GROUP g holder STREAMS b >")
        reader.write(b"XREADGROUP GROUP g c BLOCK 4000 CLAIM %d STREAMS a b c > > >\r\n" % idle)
        wait_until(lambda: len(run("XINFO CONSUMERS b g")) == 2, "the consumer to wait")
        run(cause)
        assert expected in reader.read_raw()
