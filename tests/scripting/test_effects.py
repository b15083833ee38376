"""What scripts leave in the log, and what guards are told of them."""

import hashlib

import pytest

from slotwise.node.commands import table
from slotwise.node.engine.interfaces import RESOURCES, CommitGate, Guard
from slotwise.node.scripting.cache import MOST_EVICTABLE
from tests.support.local import LocalNode

LIBRARY = "#!lua name={0}\nredis.register_function('{0}', function() return '{0}' end)"


class Recorder(CommitGate):
    def __init__(self):
        self.batches = []

    def submit(self, effects):
        if effects:
            self.batches.append(effects)
        return 0


@pytest.fixture
def batches(node):
    node.engine.outbox.gate = recorder = Recorder()
    return recorder.batches


@pytest.fixture(params=["log", "snapshot"])
def copy(request, node, batches):
    def make():
        other = LocalNode()
        saved = [service.saved_state() for service in node.engine.services]
        for batch in batches if request.param == "log" else saved:
            other.engine.apply(batch)
        return other.connect()

    return make


def sha(script):
    return hashlib.sha1(script.encode()).hexdigest()


def test_a_script_is_logged_as_one_batch_of_its_writes(run, batches):
    script = """redis.set_repl(redis.REPL_NONE) redis.call('incr', 'a') redis.call('get', 'a')
        redis.call('select', 2) redis.call('incr', 'b') error('late')"""
    name = run("SCRIPT", "LOAD", script)
    run("EVALSHA", name, 0)
    assert batches[1:] == [[[b"incr", b"a"], 2, [b"incr", b"b"]]]


def test_a_known_script_is_not_logged_again(run, batches):
    for _ in range(2):
        run("SCRIPT", "LOAD", "return 1")
        run("EVAL", "return 1", 0)
        run("EVAL", "return 2", 0)
    assert len(batches) == 2


@pytest.mark.parametrize("request_", [("EVAL_RO", "return 1", 0), ("SCRIPT", "LOAD", "return 1")])
def test_a_replica_logs_a_script_only_once_promoted(node, run, batches, request_):
    for is_primary, logged in ((False, 0), (True, 1)):
        node.engine.space.set_primary(is_primary)
        run(*request_)
        assert len(batches) == logged


def test_a_copy_has_the_scripts_and_functions(run, copy):
    run("SCRIPT", "LOAD", "return 0")
    run("SCRIPT FLUSH")
    run("SCRIPT", "LOAD", "return 1")
    run("EVAL", "return 2", 0)
    for name in ("kept", "dropped"):
        run("FUNCTION", "LOAD", LIBRARY.format(name))
    run("FUNCTION DELETE dropped")
    other = copy()
    assert other("SCRIPT", "EXISTS", sha("return 0")) == [0]
    assert [other("EVALSHA", sha(f"return {n}"), 0) for n in (1, 2)] == [1, 2]
    assert other("FUNCTION LIST") == run("FUNCTION LIST")
    assert other("FCALL kept 0") == b"kept"


def test_a_copy_evicts_the_scripts_that_the_primary_did(run, copy):
    scripts = [f"return {number}" for number in range(MOST_EVICTABLE + 3)]
    loaded, used, stale = scripts[:3]
    for script in scripts:
        run("EVAL", script, 0)
        run("SCRIPT", "LOAD", loaded)
        run("EVALSHA", sha(used), 0)
    names = [sha(script) for script in scripts]
    assert run("SCRIPT", "EXISTS", sha(loaded), sha(used), sha(stale)) == [1, 1, 0]
    assert sum(run("SCRIPT", "EXISTS", *names)) == MOST_EVICTABLE + 1
    assert copy()("SCRIPT", "EXISTS", *names) == run("SCRIPT", "EXISTS", *names)


class Witness(Guard):
    def __init__(self):
        self.flags = 0
        self.nested = []

    def check(self, client, command, args):
        self.flags = command.flags & (table.WRITE | table.DENYOOM | table.MAY_REPLICATE)

    def check_nested(self, client, command, args):
        self.nested.append((client.has_written, client.may_exceed_memory))


@pytest.mark.parametrize(
    ("line", "flags", "may_exceed"),
    [
        ("", table.MAY_REPLICATE, False),
        ("#!lua", table.WRITE | table.DENYOOM, False),
        ("#!lua flags=allow-oom", table.WRITE, True),
    ],
)
def test_guards_see_what_a_script_declares(node, run, line, flags, may_exceed):
    witness = Witness()
    node.engine.dispatcher.add_guard(witness, RESOURCES)
    script = f"{line}\nredis.call('incr', 'n') redis.call('incr', 'n')"
    for request in (("EVAL", script, 0), ("EVALSHA", sha(script), 0)):
        run(*request)
        assert witness.flags == flags
    assert witness.nested == [(False, may_exceed), (True, True)] * 2


def test_maxmemory_refuses_by_flags(run):
    run("SET k v")
    run("CONFIG SET maxmemory 1")
    write = "return redis.call('set', 'n', 1)"
    assert run.raw("EVAL", "#!lua\nreturn 1", 0).startswith(b"-OOM")
    assert run.raw("EVAL", write, 0).startswith(b"-OOM")
    assert run("EVAL", "#!lua flags=no-writes\nreturn 1", 0) == 1
    assert run("EVAL", f"#!lua flags=allow-oom\n{write}", 0) == b"OK"
    assert run("EVAL", f"redis.call('del', 'k') {write}", 0) == b"OK"


def test_a_script_has_its_callers_rights(run):
    run("ACL SETUSER ann on nopass +eval +get ~mine")
    run("AUTH ann any")
    checks = "return {redis.acl_check_cmd('get', 'mine'), redis.acl_check_cmd('get', 'other')}"
    assert run("EVAL", checks, 0) == [1, None]
    refusal = run("EVAL", "return redis.call('get', 'other')", 0)
    assert refusal.message.startswith("ERR ACL failure in script: No permissions to access a key")
