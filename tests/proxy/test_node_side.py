"""What a node does for a proxy."""

import pytest

from cluster.slots import key_slot
from proxy.commands.connection import Logins
from tests.clustering.conftest import MappedNode
from tests.proxy.rig import Rig
from tests.proxy.support import key_on
from tests.support.replies import error_of

A, B = key_on(0), key_on(1)
SLOT_OF_A = key_slot(A.encode()).to_bytes(2)


@pytest.fixture
def run():
    return MappedNode().connect()


def test_nothing_runs_after_a_request_that_is_turned_away():
    node = MappedNode()
    proxy = node.connect()
    proxy("PROXY ATTACH SHARED 0")
    proxy.write(f"INCR {A}\r\nMULTI\r\nINCR {A}\r\nINCR {B}\r\nEXEC\r\nINCR {A}\r\n".encode())
    proxy.write(f"INCR {A}\r\n".encode())
    assert list(iter(proxy.read_raw, None))[-1].startswith(b"!")
    assert node.connect()("GET", A) == b"1"


def test_attaching_is_no_way_around_select(run):
    run("ACL SETUSER default -select")
    assert error_of(run("PROXY ATTACH SHARED 1")).startswith("NOPERM")


def test_the_map_is_not_read_as_a_client_who_may_not(run):
    run("ACL SETUSER reader on >word +get")
    rig = Rig()
    rig.send("AUTH reader word")
    rig.busy(0).answer("+RESET", "+OK")
    for login in rig.engine.part(Logins).for_the_map():
        run("AUTH", *login)
    assert run("ACL WHOAMI") == b"default"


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
    run = node.connect()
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
