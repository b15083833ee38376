"""A cgroup's limit, read from made-up files, and what follows from it.

`bench/memory_limit.py` tries it in real cgroups.
"""

import logging
import tracemalloc

import pytest

from slotwise.node.clients.limits import MAXMEMORY_CLIENTS
from slotwise.node.engine.memory_limit import MAXMEMORY
from slotwise.node.server.memory_budget import NODE_SHARES, PROXY_SHARES, RESERVED, MemoryBudget
from slotwise.node.system import cgroup
from tests.proxy.rig import A, simulated
from tests.support.local import LocalNode

MB = 2**20
V2 = "30 25 0:26 {root} {mount} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = "31 25 0:27 {root} {mount} rw - cgroup cgroup rw,cpu,memory\n"
NONE_IN_V1 = 9223372036854771712


def stat(limit):
    return f"cache 5\nhierarchical_memory_limit {limit}\nhierarchical_memsw_limit 1\n"


@pytest.mark.parametrize(
    ("groups", "mount", "root", "files", "limit"),
    [
        ("0::/", V2, "/", {"memory.max": "209715200\n"}, 200 * MB),
        ("0::/", V2, "/", {"memory.max": "max\n", "memory.stat": "anon 5\n"}, 0),
        ("0::/a/b", V2, "/", {"a/memory.max": "4096\n", "a/b/memory.max": "max\n"}, 4096),
        ("0::/a/b", V2, "/", {"a/memory.max": "8192\n", "a/b/memory.max": "4096\n"}, 4096),
        ("0::/a:b", V2, "/", {"a:b/memory.max": "4096\n"}, 4096),
        ("0::/", V2, "/", {"memory.max": f"{2**60}\n"}, 0),
        ("4:cpu,memory:/docker/x\n0::/", V1, "/docker/x", {"memory.stat": stat(4096)}, 4096),
        ("4:memory:/a", V1, "/", {"a/memory.stat": stat(4096), "memory.stat": stat(8192)}, 4096),
        ("4:memory:/", V1, "/", {"memory.stat": stat(NONE_IN_V1)}, 0),
        ("4:memory:/mine", V1, "/another", {"memory.stat": stat(4096)}, 0),
        ("0::/", "", "/", {}, 0),
    ],
)
def test_the_limit_of_a_cgroup(tmp_path, groups, mount, root, files, limit):
    (tmp_path / "cgroup").write_text(groups + "\n")
    line = mount.format(root=root, mount=f"{tmp_path}/the\\040tree")
    (tmp_path / "mountinfo").write_text("22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + line)
    for name, content in files.items():
        path = tmp_path / "the tree" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    assert cgroup.memory_limit(tmp_path) == limit


@pytest.fixture(autouse=True)
def small_process(monkeypatch):
    """The size of the tests' own process depends on those that ran before."""
    monkeypatch.setattr("slotwise.node.server.memory_budget.anonymous_bytes", lambda: 0)


def limited(megabytes=40, **settings):
    node = LocalNode(memory_limit=RESERVED + megabytes * MB, **settings)
    return node, MemoryBudget(node.engine, NODE_SHARES)


def test_a_full_node_refuses_writes_and_evicts_nothing(caplog):
    caplog.set_level(logging.INFO)
    run = limited()[0].connect()
    assert "The memory limit is 104.00M, which gives maxmemory 16.00M" in caplog.text
    replies = [run("SET", number, bytes(MB)) for number in range(20)]
    assert replies[:16] == [b"OK"] * 16
    assert all(reply.message.startswith("OOM") for reply in replies[16:])
    assert (run("DBSIZE"), run("GET", 0), run("DEL", 0, 1)) == (16, bytes(MB), 2)
    assert run("SET", 0, "again") == b"OK"


@pytest.mark.parametrize(("maxmemory", "fits"), [(20 * MB, True), (35 * MB, False), (0, False)])
def test_a_stated_maxmemory_stands_and_is_named_if_it_does_not_fit(caplog, maxmemory, fits):
    assert limited(maxmemory=maxmemory)[0].engine.config[MAXMEMORY] == maxmemory
    assert ("does not fit the memory limit of 104.00M" in caplog.text) != fits


def test_data_that_does_not_fit_is_named(caplog, monkeypatch):
    node = LocalNode(memory_limit=RESERVED + 40 * MB)
    node.connect()("SETRANGE", "large", 20 * MB, "x")
    monkeypatch.setattr("slotwise.node.server.memory_budget.anonymous_bytes", lambda: 80 * MB)
    MemoryBudget(node.engine, NODE_SHARES).check_loaded_data()
    assert "has taken 80.00M of its memory limit of 104.00M" in caplog.text
    assert "and maxmemory is 16.00M" in caplog.text


def test_a_derived_maxmemory_falls_while_freed_memory_fills_the_limit(monkeypatch):
    taken = 30 * MB
    monkeypatch.setattr("slotwise.node.server.memory_budget.anonymous_bytes", lambda: taken)
    derived, stated = limited()[0], limited(maxmemory=16 * MB)[0]

    def accepted():
        replies = []
        for node in (derived, stated):
            node.advance(0.1)
            replies.append(node.connect()("SET", "large", bytes(2 * MB)) == b"OK")
        return replies

    assert accepted() == [True, True]
    taken = 82 * MB
    assert accepted() == [False, True]
    taken = 30 * MB
    assert accepted() == [True, True]


def test_without_a_limit_nothing_is_derived(monkeypatch):
    monkeypatch.setattr(cgroup, "memory_limit", lambda: 0)
    engine = LocalNode().engine
    MemoryBudget(engine, NODE_SHARES)
    assert not any(map(engine.config.is_given, NODE_SHARES))


def test_a_proxy_closes_clients_as_soon_as_their_waiting_requests_exceed_its_share():
    with simulated(proxy={"memory_limit": RESERVED + 32 * MB}) as rig:
        engine = rig.proxy.process.services.engine
        MemoryBudget(engine, PROXY_SHARES)
        assert engine.config[MAXMEMORY_CLIENTS] == 8 * MB
        clients = [rig.connect() for _ in range(12)]
        rig.cut_replies(A)
        for client in clients:
            client.post(["SET", A, bytes(MB)])
        rig.sim.run(0.05)
        assert 7 <= sum(client.is_open for client in clients) <= 9


def test_a_proxy_does_not_keep_the_replies_that_a_long_pipeline_has_been_given():
    with simulated() as rig:
        client, sizes = rig.connect(), []
        client("SET", A, bytes(MB))
        tracemalloc.start()
        try:
            for _ in range(100):
                client.request(["GET", A], lambda reply: sizes.append(len(reply)))
            rig.sim.wait(lambda: len(sizes) == 100)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert sizes == [MB] * 100 and peak < 60 * MB


def test_a_proxy_frees_the_input_of_a_closed_client_whose_request_is_still_out():
    with simulated() as rig:
        client = rig.connect()
        session = rig.proxy.process.services.engine.clients[client("CLIENT", "ID")]
        rig.cut_replies(A)
        client.post(["GET", A], "INFO", ["SET", A, bytes(MB)])
        rig.sim.wait(lambda: session.parser.buffered() > MB)
        session.kill()
        assert session.parser.buffered() == 0
