"""A whole cluster's directory from an earlier release opens with nothing lost."""

import pytest

from tests.support.old_cluster import PASSWORD, RELEASES, TAGS, old_cluster
from tests.support.processes import Connection, wait_until

IN_2100 = 4_102_444_800_000

EXPECTED = {
    "GET {}:string": b"text",
    "PEXPIRETIME {}:string": IN_2100,
    "LRANGE {}:list 0 -1": [b"a", b"b"],
    "HMGET {}:hash f g": [b"1", b"2"],
    "HPEXPIRETIME {}:hash FIELDS 2 f g": [IN_2100, -1],
    "SMISMEMBER {}:set a b c": [1, 1, 0],
    "ZRANGE {}:zset 0 -1 WITHSCORES": [b"a", b"1", b"b", b"2.5"],
    "XRANGE {}:stream - +": [[b"1-1", [b"f", b"v"]]],
    "XPENDING {}:stream readers": [1, b"1-1", b"1-1", [[b"reader", b"1"]]],
}


@pytest.fixture(scope="module", params=sorted(RELEASES.glob("*-cluster")), ids=lambda it: it.name)
def folder(request):
    return request.param


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, folder):
    with old_cluster(tmp_path_factory.mktemp("old"), folder) as cluster:
        yield cluster


@pytest.fixture
def run(cluster):
    with Connection(cluster.proxy.port) as connection:
        assert connection("AUTH", PASSWORD) == b"OK"
        yield connection


@pytest.mark.parametrize("age", ["old", "new"])
def test_every_shard_has_its_keys_and_functions(run, age):
    for tag in TAGS:
        assert {query: run(query.format(tag + age)) for query in EXPECTED} == EXPECTED
        assert run("GET", f"{tag}{age}:mset") == age.encode()
        assert run("FCALL", f"{age}_answer", 1, tag) == 42


def test_transactions_in_doubt_end_as_the_logs_say(run):
    wait_until(lambda: isinstance(run("MGET {c}committed {c}aborted"), list), "the outcomes")
    assert run("MGET {b}committed {c}committed") == [b"after", b"after"]
    assert run("MGET {a}aborted {c}aborted") == [b"before", b"before"]
    assert run("DBSIZE") == 3 * 2 * 7 + 4


def test_every_process_has_the_users_that_the_shards_agreed_on(cluster):
    for process in cluster.processes:
        with Connection(process.port) as run:
            assert run.raw("DBSIZE").startswith(b"-NOAUTH")
            assert run.raw("AUTH deleted deleted-password").startswith(b"-WRONGPASS")
            assert run("AUTH app app-password") == b"OK"
            assert run("AUTH", PASSWORD) == b"OK"
            assert run("ACL DRYRUN app GET app:1") == b"OK"
            assert run("ACL DRYRUN app SET more:1 v") == b"OK"
            assert b"no permissions" in run("ACL DRYRUN app GET other")
            assert b"no permissions" in run("ACL DRYRUN app DEL app:1")


def test_the_clusters_settings_are_in_force(run, folder):
    policy = b"noeviction" if folder.name == "0.1-cluster" else b"volatile-lrm"
    assert run("CONFIG GET maxmemory-policy")[1] == policy
