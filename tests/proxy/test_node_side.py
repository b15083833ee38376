"""What a node does for a proxy."""

import pytest

from slotwise.node.access.secret import proxy_proof
from slotwise.node.clustering.marks import Marks
from tests.clustering.conftest import MappedNode
from tests.proxy.support import key_on
from tests.simulation.simulation import Simulation
from tests.support.local import LocalNode
from tests.support.proxying import StreamClient, prove
from tests.support.replies import error_of

A = key_on(0)


def marks_of(node):
    (marks,) = [service for service in node.engine.services if isinstance(service, Marks)]
    marks.keep_listening()
    return marks


def test_only_the_secret_makes_a_proxy():
    node = LocalNode(cluster_secret="secret")
    run, other = node.connect(), node.connect()
    for key in (b"", b"guess"):
        assert error_of(prove(run, key)).startswith("WRONGPASS")
    assert error_of(run("PROXY", "STREAM")).startswith("NOPERM")
    proof = proxy_proof(b"secret", run("PROXY", "CHALLENGE", ""))
    other("PROXY", "CHALLENGE", "")
    assert error_of(other("PROXY", "PROVE", proof)).startswith("WRONGPASS")
    assert (run("PROXY", "PROVE", proof), run("PROXY READY")) == (b"OK", b"OK")


@pytest.mark.parametrize(
    ("meanwhile", "holds"),
    [
        (f"GET {A}", True),
        (f"SET {key_on(0, 'other')} 1", True),
        (f"SET {A} 2", False),
        ("FLUSHALL", False),
        ("SWAPDB 0 1", False),
    ],
)
def test_a_mark_holds_until_its_slots_change(meanwhile, holds):
    node = MappedNode()
    run, marks = node.connect(), marks_of(node)
    run("SET", A, 1)
    mark = marks.current()
    run(meanwhile)
    assert marks.are_unchanged([A.encode()], mark) == holds


def test_a_mark_holds_neither_under_another_map_nor_once_the_node_stops_listening():
    node = MappedNode()
    marks = marks_of(node)
    mark = marks.current()
    node.fail(5)
    assert not marks.are_unchanged([A.encode()], mark)
    mark = marks.current()
    for _ in range(110):
        node.clock.seconds += 0.2
        node.settle()
    assert node.engine.space.listeners == []
    marks.keep_listening()
    assert not marks.are_unchanged([A.encode()], mark)


def test_bringing_a_script_is_no_way_around_eval():
    run = StreamClient(Simulation(1, 1, 0).start().machines[0])
    run("ACL SETUSER default -eval -eval_ro -script|load")
    assert error_of(run("PROXY SCRIPT return")).startswith("NOPERM")
    assert b"number_of_cached_scripts:0" in run("INFO memory")
