"""No script can stop the node, or reach beyond it."""

import gc
import resource
import weakref

import pytest

from slotwise.node.engine.interfaces import Clock
from slotwise.node.scripting.runtime import Runtime
from tests.support.local import LocalNode
from tests.support.processes import start_node, wait_until

FOREVER = "function() while true do end end"
RUNAWAYS = [
    "while true do end",
    "while true do redis.pcall('get', 'k') end",
    f"while true do pcall({FOREVER}) end",
    f"while true do xpcall({FOREVER}, {FOREVER}) end",
    f"while true do xpcall(error, {FOREVER}) end",
    f"while true do coroutine.resume(coroutine.create({FOREVER})) end",
    f"while true do pcall(coroutine.wrap({FOREVER})) end",
    f"while true do load({FOREVER}) end",
    f"error(setmetatable({{}}, {{__index = {FOREVER}}}).x)",
    "local function again() return again() end return again()",
    "local t = {} for i = 1, 99 do t[i] = t end while true do cmsgpack.pack(t) end",
]


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with start_node(tmp_path_factory.mktemp("lua"), busy_reply_threshold=5) as server:
        yield server


def wait_for_busy(server):
    other = server.connect()
    wait_until(lambda: other.raw("PING").startswith(b"-BUSY"), "BUSY")
    return other


@pytest.mark.parametrize("script", RUNAWAYS)
def test_a_runaway_script_can_be_killed(impatient, script):
    with impatient.connect() as caller:
        caller.request("EVAL", script, 0)
        with wait_for_busy(impatient) as other:
            assert other.raw("FUNCTION KILL").startswith(b"-BUSY")
            assert other("SCRIPT KILL") == b"OK"
            assert caller.read_raw().startswith(b"-ERR Script killed by user")
            assert other("EVAL", "return select(2, pcall(tostring, 1))", 0) == b"1"


def test_a_runaway_function_is_shown_and_killed(impatient):
    with impatient.connect() as caller:
        caller("FUNCTION", "LOAD", f"#!lua name=l\nredis.register_function('spin', {FOREVER})")
        caller.request("FCALL spin 0")
        with wait_for_busy(impatient) as other:
            assert other("FUNCTION STATS")[1][:4] == [
                *(b"name", b"spin"),
                *(b"command", [b"FCALL", b"spin", b"0"]),
            ]
            assert b"FUNCTION KILL" in other.raw("SCRIPT KILL")
            assert other("MULTI") == b"OK"
            assert other.raw("SET k v").startswith(b"-BUSY")
            assert other.raw("EXEC").startswith(b"-EXECABORT")
            assert other("FUNCTION KILL") == b"OK"
            assert caller.read_raw().startswith(b"-ERR Script killed by user")


def test_a_script_that_has_written_ends_only_with_the_node_and_leaves_nothing(tmp_path):
    with start_node(tmp_path, busy_reply_threshold=5) as server, server.connect() as caller:
        name = caller("SCRIPT", "LOAD", "return redis.call('exists', 'half')")
        caller.request("EVAL", "redis.call('set', 'half', 1) while true do end", 0)
        with wait_for_busy(server) as other:
            assert other.raw("SCRIPT KILL").startswith(b"-UNKILLABLE")
            assert other.raw("SHUTDOWN").startswith(b"-BUSY")
            other.request("SHUTDOWN NOSAVE")
            assert server.process.wait(60) == 0
        server.start()
        with server.connect() as again:
            assert again("EVALSHA", name, 0) == 0


class HastyClock(Clock):
    """A tenth of a second passes at every look."""

    def __init__(self):
        self.seconds = 1_800_000_000.0

    def wall(self):
        self.seconds += 0.1
        return self.seconds

    def steady(self):
        return self.wall()


def test_a_library_that_never_finishes_loading_is_refused():
    run = LocalNode(HastyClock()).connect()
    refusal = run("FUNCTION", "LOAD", "#!lua name=l\nwhile true do end")
    assert refusal.message == "ERR Error registering functions: ERR FUNCTION LOAD timeout"
    assert run("FUNCTION LIST") == []


# Leaves Lua not a byte to spare.
FILL = """local t = {} for size = 20, 0, -1 do
    pcall(function() while true do t = {t, ('x'):rep(2^size) .. tostring(t)} end end) end """


@pytest.mark.parametrize(
    "script",
    [
        "return string.rep('x', 1e9)",
        "local t = {} while true do t[#t + 1] = {} end",
        "local t = {} while true do t[#t + 1] = {redis.call('mget', 'big')[1] .. #t} end",
        "local t = {} t[1], t[2] = t, t return t",
        FILL + "return #redis.call('get', 'big')",
        FILL + "return cjson.decode('[1]')",
        FILL + "return cmsgpack.unpack('\\145\\1')",
        "return cjson.decode('[' .. ('[],'):rep(2e5) .. '1]')",
        "return cmsgpack.unpack('\\221\\0\\4\\0\\0' .. ('\\144'):rep(2^18))",
        FILL + "return redis.sha1hex('a')",
    ],
)
def test_memory_is_capped_and_given_back(script):
    run = LocalNode(lua_memory_limit="8mb").connect()
    run("SET", "big", "x" * 100_000)
    assert "lua-memory-limit" in run("EVAL", script, 0).message
    assert run("EVAL", "return #redis.call('get', 'big')", 0) == 100_000


@pytest.mark.parametrize("call", ["redis.call", "return redis.call"])
def test_tables_as_arguments_are_refused_when_memory_is_full(call):
    run = LocalNode(lua_memory_limit="8mb").connect()
    reply = run("EVAL", f"local e = {{}} {FILL} {call}('mget'{', e' * 60})", 0)
    assert "lua-memory-limit" in reply.message or "must be strings" in reply.message
    assert run("EVAL", "return 1", 0) == 1


def test_arguments_and_source_count_against_the_cap():
    run = LocalNode(lua_memory_limit="4mb").connect()
    assert "lua-memory-limit" in run("EVAL", "return 1", 0, "x" * 2**22).message
    assert "lua-memory-limit" in run("EVAL", "--" + "x" * 2**22, 0).message


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("return " + "(" * 1000 + "1" + ")" * 1000, b"too many syntax levels"),
        ("local function f() return (('a'):gsub('a', f)) end f()", b"C stack overflow"),
        ("return ('a'):rep(3e5):find(('a?'):rep(3e5))", b"pattern too complex"),
        ("return cmsgpack.unpack(('\\145'):rep(1e6))", b"nested too deeply"),
        ("cjson.decode_max_depth(1e9) return cjson.decode(('['):rep(1e6))", b"too many nested"),
        ("local t = {} t[1] = t return t", b"reached lua stack limit"),
        ("return select(2, loadstring(string.dump(function() end)))", b"unexpected symbol"),
        (b"\x1bLuaQ\0", b"unexpected symbol"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_would_crash_lua_is_an_error(run, script, complaint):
    assert complaint in run.raw("EVAL", script, 0)


@pytest.mark.parametrize("rest", ["arg.n", "select('#', ...)"])
def test_many_missing_parameters_do_not_overrun_the_stack(impatient, rest):
    names = ", ".join(f"p{index}" for index in range(190))
    script = f"""
        local function wide({names}, ...) return (p189 or 1) + {rest} end
        local function nested(depth) return depth == 0 and wide() or nested(depth - 1) + 0 end
        local sum = 0
        for depth = 0, 300 do sum = sum + coroutine.wrap(nested)(depth) end
        collectgarbage()
        return sum"""
    with impatient.connect() as client:
        assert client("EVAL", script, 0) == 301


def test_the_memory_of_a_failed_script_goes_back_to_the_system(tmp_path):
    def resident_mb():
        with open(f"/proc/{server.process.pid}/statm") as sizes:
            return int(sizes.read().split()[1]) * resource.getpagesize() / 2**20

    fill = "local t = {} for i = 1, ARGV[1] do t[i] = {unpack(ARGV)} end error('enough')"
    with start_node(tmp_path, lua_memory_limit="80mb") as server, server.connect() as client:
        assert client("EVAL", "return 1", 0) == 1
        before = resident_mb()
        for tables, complaint in ((10**9, b"lua-memory-limit"), (50_000, b"enough")):
            assert complaint in client.raw("EVAL", fill, 0, tables, *range(60))
            wait_until(lambda: resident_mb() < before + 10, "the memory to be returned")


def test_all_that_a_script_can_reach_is_read_only_lua(run):
    survey = """
        local seen, faults = {}, {}
        local function visit(value, path)
          if type(value) == 'userdata' and value ~= cjson.null then faults[#faults + 1] = path end
          if type(value) ~= 'table' or seen[value] or value == KEYS or value == ARGV then return end
          seen[value] = true
          if pcall(rawset, value, 'x', 1) then faults[#faults + 1] = path end
          visit(getmetatable(value), path .. ':metatable')
          visit(select(2, pairs(value)), path .. ':state')
          for name, inner in pairs(value) do visit(inner, path .. '.' .. name) end
        end
        visit(_G, '_G') visit(getmetatable(''), 'string') visit(getmetatable(cjson.null), 'null')
        return {seen[cjson], faults}
    """
    assert run("EVAL", survey, 0) == [1, []]


def test_a_closed_runtime_is_freed_without_the_collector():
    runtime = Runtime(False, 2**24)
    sandbox = weakref.ref(runtime.sandbox)
    gc.disable()
    try:
        runtime.sandbox.close()
        del runtime
        assert sandbox() is None
    finally:
        gc.enable()
