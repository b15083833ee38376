"""What a user may do through the proxy, when a connection changes its user."""

from hashlib import sha1

import pytest

from tests.proxy.rig import A, B, C, simulated
from tests.support.replies import error_of

SCRIPT = "return 7"
DIGEST = sha1(SCRIPT.encode()).hexdigest()


@pytest.fixture
def rig():
    with simulated() as rig:
        yield rig


def new_user(rig, rules):
    assert rig.connect()(f"ACL SETUSER ann on >word ~* {rules}") == b"OK"


def transact(run, *parts):
    assert (run("MULTI"), run(*parts)) == (b"OK", b"QUEUED")
    return run("EXEC")


def test_exec_does_not_run_as_the_user_who_watched(rig):
    new_user(rig, "+@all -set")
    run = rig.connect()
    assert (run("WATCH", A), run("AUTH ann word")) == (b"OK", b"OK")
    assert error_of(transact(run, "SET", A, 1)).startswith("EXECABORT")
    assert run("DBSIZE") == 0


@pytest.mark.parametrize(("first", "second"), [(0, 1), (1, 0), (1, 2)])
def test_exec_runs_in_the_database_that_an_earlier_user_selected(rig, first, second):
    new_user(rig, "+@all -select")
    run = rig.connect()
    for request in (f"SELECT {first}", f"WATCH {A.decode()}", f"SELECT {second}", "AUTH ann word"):
        assert run(request) == b"OK"
    assert transact(run, "SET", A, 1) == [b"OK"]
    direct = rig.connect()
    assert (direct("SELECT", second), direct("GET", A)) == (b"OK", b"1")


def test_a_user_without_select_keeps_the_database_that_it_was_handed(rig):
    new_user(rig, "+get +acl|whoami")
    run = rig.connect()
    for request in ("SELECT 1", f"SET {B.decode()} 1", "AUTH ann word"):
        assert run(request) == b"OK"
    assert (run("GET", B), run("ACL WHOAMI")) == (b"1", b"ann")
    assert error_of(run("SELECT 2")).startswith("NOPERM")


def test_a_user_with_select_does_not_depend_on_the_one_who_selected(rig):
    new_user(rig, "+@all")
    run = rig.connect()
    for request in ("SELECT 1", f"SET {B.decode()} 1", "AUTH ann word"):
        assert run(request) == b"OK"
    assert run("ACL SETUSER default off") == b"OK"
    assert run("GET", B) == b"1"


def test_evalsha_needs_no_right_to_eval(rig):
    new_user(rig, "+@all -eval -eval_ro -script")
    run = rig.connect()
    assert (run("EVAL", SCRIPT, 1, A), run("AUTH ann word")) == (7, b"OK")
    assert run("EVALSHA", DIGEST, 1, A) == 7
    assert transact(run, "EVALSHA", DIGEST, 1, A) == [7]
    assert error_of(run("EVALSHA", DIGEST, 1, B)).startswith("NOSCRIPT")
    assert run("ACL LOG") == []


def test_the_right_to_eval_is_no_right_to_evalsha(rig):
    new_user(rig, "+@all -evalsha")
    run = rig.connect()
    assert (run("AUTH ann word"), run("EVAL", SCRIPT, 1, A)) == (b"OK", 7)
    assert error_of(run("EVALSHA", DIGEST, 1, B)).startswith("NOPERM")


def test_a_script_follows_its_digest_to_other_shards(rig):
    run = rig.connect()
    assert (run("EVAL", SCRIPT, 1, A), run("EVALSHA", DIGEST, 1, B)) == (7, 7)
    assert transact(run, "EVALSHA", DIGEST, 1, C) == [7]
