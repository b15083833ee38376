"""What a user may do through the proxy, with real engines behind it, all in this process."""

from hashlib import sha1

import pytest

from slotwise.node.wire.interfaces import Outlet
from tests.proxy.rig import Rig
from tests.proxy.support import key_on
from tests.support.local import LocalNode
from tests.support.proxying import prove
from tests.support.replies import error_of

A, B = key_on(0), key_on(1)
SCRIPT = "return 7"
DIGEST = sha1(SCRIPT.encode()).hexdigest()


class Wire(Outlet):
    def __init__(self, node, receiver):
        super().__init__()
        self._session = node.connect()
        self._receiver = receiver
        prove(self._session, b"secret")

    def send(self, data):
        self._session.write(data)

    def abort(self):
        self._session.abort()

    def read(self):
        while (reply := self._session.read_raw()) is not None:
            self._receiver.received(reply)


class WiredRig(Rig):
    def __init__(self):
        super().__init__()
        self.nodes = [LocalNode(cluster_secret="secret") for _ in range(3)]

    def everywhere(self, *parts):
        return [node.connect()(*parts) for node in self.nodes]

    def settle(self):
        for _ in range(4):
            super().settle()

    def _open(self, host, port, receiver, opened):
        self.ends.append(Wire(self.nodes[port - 8000], receiver))
        opened(self.ends[-1])


@pytest.fixture
def rig():
    return WiredRig()


def new_user(rig, rules):
    assert rig.everywhere(f"ACL SETUSER ann on >word ~* {rules}") == [b"OK"] * 3


def transact(run, *parts):
    assert (run("MULTI"), run(*parts)) == (b"OK", b"QUEUED")
    return run("EXEC")


def test_exec_does_not_run_as_the_user_who_watched(rig):
    new_user(rig, "+@all -set")
    run = rig.connect()
    assert (run("WATCH", A), run("AUTH ann word")) == (b"OK", b"OK")
    rig.everywhere("ACL SETUSER ann resetpass >other")
    assert transact(run, "SET", A, 1) is None
    assert rig.everywhere("DBSIZE") == [0] * 3


@pytest.mark.parametrize(("first", "second"), [(0, 1), (1, 0), (1, 2)])
def test_exec_runs_in_the_database_that_an_earlier_user_selected(rig, first, second):
    new_user(rig, "+@all -select")
    run = rig.connect()
    for request in (f"SELECT {first}", f"WATCH {A}", f"SELECT {second}", "AUTH ann word"):
        assert run(request) == b"OK"
    assert transact(run, "SET", A, 1) == [b"OK"]
    direct = rig.nodes[0].connect()
    assert (direct("SELECT", second), direct("GET", A)) == (b"OK", b"1")


def test_a_user_without_select_keeps_the_database_that_it_was_handed(rig):
    new_user(rig, "+get +acl|whoami")
    run = rig.connect()
    for request in ("SELECT 1", f"SET {B} 1", "AUTH ann word"):
        assert run(request) == b"OK"
    assert (run("GET", B), run("ACL WHOAMI")) == (b"1", b"ann")
    assert error_of(run("SELECT 2")).startswith("NOPERM")


def test_a_user_with_select_does_not_depend_on_the_one_who_selected(rig):
    new_user(rig, "+@all")
    run = rig.connect()
    for request in ("SELECT 1", f"SET {B} 1", "AUTH ann word"):
        assert run(request) == b"OK"
    rig.everywhere("ACL SETUSER default off")
    assert run("GET", B) == b"1"


def test_evalsha_needs_no_right_to_eval(rig):
    new_user(rig, "+@all -eval -eval_ro -script")
    run = rig.connect()
    assert (run("EVAL", SCRIPT, 1, A), run("AUTH ann word")) == (7, b"OK")
    assert run("EVALSHA", DIGEST, 1, A) == 7
    assert transact(run, "EVALSHA", DIGEST, 1, A) == [7]
    assert error_of(run("EVALSHA", DIGEST, 1, B)).startswith("NOSCRIPT")
    assert rig.everywhere("ACL LOG") == [[]] * 3


def test_the_right_to_eval_is_no_right_to_evalsha(rig):
    new_user(rig, "+@all -evalsha")
    run = rig.connect()
    assert (run("AUTH ann word"), run("EVAL", SCRIPT, 1, A)) == (b"OK", 7)
    assert error_of(run("EVALSHA", DIGEST, 1, B)).startswith("NOPERM")


def test_a_script_follows_its_digest_to_other_shards(rig):
    run = rig.connect()
    assert (run("EVAL", SCRIPT, 1, A), run("EVALSHA", DIGEST, 1, B)) == (7, 7)
    assert transact(run, "EVALSHA", DIGEST, 1, key_on(2)) == [7]
