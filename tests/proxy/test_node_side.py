"""What a node does for a proxy."""

import pytest

from slotwise.cluster.slots import key_slot
from slotwise.node.access.secret import proxy_proof
from tests.clustering.conftest import MappedNode
from tests.proxy.support import key_on
from tests.support.local import LocalNode
from tests.support.proxying import attach, prove
from tests.support.replies import error_of

A, B = key_on(0), key_on(1)
SLOT_OF_A = key_slot(A.encode()).to_bytes(2)


@pytest.fixture
def run():
    return attach(MappedNode().connect())


def test_nothing_runs_after_a_request_that_is_turned_away():
    node = MappedNode()
    proxy = attach(node.connect())
    proxy.write(f"INCR {A}\r\nMULTI\r\nINCR {A}\r\nINCR {B}\r\nEXEC\r\nINCR {A}\r\n".encode())
    proxy.write(f"INCR {A}\r\n".encode())
    assert list(iter(proxy.read_raw, None))[-1].startswith(b"!")
    assert node.connect()("GET", A) == b"1"


def test_only_the_secret_makes_a_proxy():
    node = LocalNode(cluster_secret="secret")
    run, other = node.connect(), node.connect()
    for key in (b"", b"guess"):
        assert error_of(prove(run, key)).startswith("WRONGPASS")
    assert error_of(run("PROXY", "ATTACH", "SHARED", 0, "default", "", 2)).startswith("NOPERM")
    proof = proxy_proof(b"secret", run("PROXY", "CHALLENGE", ""))
    other("PROXY", "CHALLENGE", "")
    assert error_of(other("PROXY", "PROVE", proof)).startswith("WRONGPASS")
    assert (run("PROXY", "PROVE", proof), run("PROXY READY")) == (b"OK", b"OK")


@pytest.mark.parametrize(
    ("meanwhile", "holds"),
    [
        (f"GET {A}", 1),
        (f"SET {key_on(0, 'other')} 1", 1),
        (f"SET {A} 2", 0),
        ("FLUSHALL", 0),
        ("SWAPDB 0 1", 0),
    ],
)
def test_a_mark_holds_until_its_slots_change(run, meanwhile, holds):
    run("SET", A, 1)
    mark = run("PROXY MARK")
    run(meanwhile)
    assert run("PROXY", "UNCHANGED", mark, SLOT_OF_A) == holds


def test_a_mark_holds_neither_under_another_map_nor_once_the_node_stops_listening():
    node = MappedNode()
    run = attach(node.connect())
    mark = run("PROXY MARK")
    node.fail(5)
    assert run("PROXY", "UNCHANGED", mark, SLOT_OF_A) == 0
    mark = run("PROXY MARK")
    for _ in range(30):
        node.clock.seconds += 0.2
        node.settle()
    assert node.engine.space.listeners == []
    assert run("PROXY", "UNCHANGED", mark, SLOT_OF_A) == 0


def test_bringing_a_script_is_no_way_around_eval(run):
    run("ACL SETUSER default -eval -eval_ro -script|load")
    assert error_of(run("PROXY SCRIPT return")).startswith("NOPERM")
    assert b"number_of_cached_scripts:0" in run("INFO memory")
