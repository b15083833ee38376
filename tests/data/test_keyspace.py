import random
import re

import pytest
from crc16.crc16pure import crc16xmodem
from hypothesis import given
from hypothesis import strategies as st

from slotwise.cluster.slots import key_slot
from slotwise.node.store.glob import glob_matches


@given(st.binary(max_size=100).filter(lambda key: b"{" not in key))
def test_a_slot_is_the_keys_crc16(key):
    assert key_slot(key) == crc16xmodem(key) % 16384


@pytest.mark.parametrize(
    ("key", "hashed"),
    [("a{b}c{d}", "b"), ("{}{b}", "{}{b}"), ("{{b}}", "{b"), ("a{b", "a{b"), ("}{b}" * 30, "b")],
)
def test_hash_tags(key, hashed):
    assert key_slot(key.encode()) == crc16xmodem(hashed.encode()) % 16384


@pytest.mark.parametrize("prefix", ["", "{tag}"])
def test_scan_misses_no_key_that_stays(run, prefix):
    chance = random.Random(1)
    staying = {f"{prefix}stay{n}".encode() for n in range(300)}
    passing = [f"{prefix}pass{n}".encode() for n in range(600)]
    for key in chance.sample([*staying, *passing], 900):
        run("SET", key, 1)
    seen, cursor = set(), 0
    while cursor != b"0":
        cursor, keys = run("SCAN", cursor, "COUNT", 7)
        assert len(keys) <= 7
        seen.update(keys)
        run("DEL", *chance.sample(passing, 8))
        run("SET", chance.choice(passing), 1)
    assert staying <= seen


def test_one_slot_agrees_with_a_dict_as_it_grows_and_shrinks(node, run):
    chance, model, db = random.Random(2), {}, node.engine.space.databases[0]
    for share_of_writes in (0.9, 0.02, 0.6, 0.0):
        for _ in range(4000):
            key = b"{t}%d" % chance.randrange(500)
            assert db.get(key) == model.get(key)
            if chance.random() < share_of_writes:
                model[key] = chance.randbytes(4)
                db.put(key, model[key])
            else:
                assert db.take(key) == model.pop(key, None)
        assert sorted(run("KEYS *")) == sorted(model)


@pytest.mark.parametrize("prefix", ["", "{tag}"])
def test_keys_expire_untouched_and_give_their_memory_back(node, run, prefix):
    run.write(
        b"".join(b"SET %b%d v EX %d\r\n" % (prefix.encode(), n, 1 + n % 3) for n in range(3600))
    )
    node.clock.seconds += 0.5
    for left in (2400, 1200, 0):
        node.advance(1)
        assert node.connect()("DBSIZE") == left
    assert node.engine.space.used_memory() == 0


def test_an_expired_key_is_gone_before_it_is_swept(node, run):
    run("SET k v PX 10")
    node.clock.seconds += 0.02
    run.write(b"KEYS *\r\nRANDOMKEY\r\nTTL k\r\n")
    assert [run.read() for _ in range(3)] == [[], None, -2]


def test_a_pipeline_over_a_large_table_reads_what_it_wrote(run):
    run("MSET", *(part for n in range(5000) for part in (n, n)))
    run.write(
        b"RPUSH list a\r\nDEL 1\r\nGET 1\r\nSET 2 new EX 9\r\nGET 2\r\nLPOP list\r\nGET 3\r\n"
    )
    assert [run.read() for _ in range(7)] == [1, 1, None, b"OK", b"new", b"a", b"3"]


def test_globs_match_as_on_redis(twin):
    chance = random.Random(3)
    for _ in range(40):
        twin.same("SET", "".join(chance.choices("ab-]^\\[", k=chance.randint(1, 3))), 1)
    for _ in range(400):
        twin.same_items("KEYS", "".join(chance.choices("ab*?[]^-\\", k=chance.randint(1, 6))))


def test_a_glob_with_many_stars_ends():
    assert not glob_matches(b"a*" * 200 + b"b", b"a" * 1000)


def test_a_renamed_key_keeps_its_frequency(run):
    run("CONFIG SET maxmemory-policy allkeys-lfu")
    run("SET old v")
    run("RESTORE", "old", 0, run("DUMP old"), "REPLACE", "FREQ", 100)
    run("RENAME old new")
    assert run("OBJECT FREQ new") == 100


@pytest.mark.parametrize(
    "request_",
    [
        *["GET k", "GETEX k", "GETEX none", "GETDEL k", "GETSET none v", "SET k v", "SET k v GET"],
        *["INCR n", "SUNIONSTORE out s none", "COPY k out", "SORT s STORE out", "XACK none g 1"],
    ],
)
def test_hits_and_misses_are_counted_as_by_redis(twin, request_):
    def counts(run):
        return re.findall(rb"keyspace_(?:hits|misses):\d+", run("INFO stats"))

    twin.script(f"SET k v\nSADD s 1\nCONFIG RESETSTAT\n{request_}")
    assert counts(twin.ours) == counts(twin.redis)
