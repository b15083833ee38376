"""FUNCTION and FCALL answer as they do in Redis."""

import pytest

from slotwise.node.storage.segments import Sizes
from tests.support.stored import StoredNode


def library(name, *functions, flags=""):
    lines = [
        f"redis.register_function{{function_name='{function}', flags={{{flags}}}, "
        f"callback=function(keys, args) return {{'{name}', keys, args}} end}}"
        for function in functions
    ]
    return "\n".join([f"#!lua name={name}", *lines])


BODIES = r"""
return +
local nothing = 1
error('early')
redis.call('ping')
redis.setresp(3)
return math.random()
created = 1
redis.x = 1
redis.register_function()
redis.register_function(1)
redis.register_function({}, 1)
redis.register_function('f', 1)
redis.register_function('bad name', function() end)
redis.register_function('f', function() end) redis.register_function('f', function() end)
redis.register_function{function_name = 'f'}
redis.register_function{callback = function() end}
redis.register_function{function_name = {}}
redis.register_function{description = {}}
redis.register_function{callback = 1}
redis.register_function{flags = 1}
redis.register_function{flags = {'fast'}}
redis.register_function{colour = 1}
redis.register_function('f', function() return redis.call('incr', 'f', 'g') end)
redis.register_function('f', function() return KEYS end)
redis.register_function('f', function() return redis.register_function end)
local r = redis r.register_function('f', function() r.register_function('g', r.log) end)
local n = 0 redis.register_function('f', function() n = n + 1 return cjson.encode({n}) end)
redis.register_function{function_name='F', description='d', callback=function() return 1 end}
""".strip().splitlines()


@pytest.fixture(autouse=True)
def no_libraries(twin):
    twin.same("FUNCTION FLUSH")


def test_loading_and_calling(twin):
    for body in BODIES:
        twin.same("FUNCTION", "LOAD", "REPLACE", f"#!lua name=lib\n{body}")
        twin.script("FCALL f 0 \n FCALL f 0 \n FUNCTION LIST WITHCODE")


def test_metadata(twin):
    for line in ("", "#!lua", "#!js name=a", "#!lua name=a-b", "#!lua name=a name=b", "#!lua x"):
        twin.same("FUNCTION", "LOAD", f"{line}\nreturn 1")
    twin.same("FUNCTION", "LOAD", "#!lua name=a")


def test_managing_libraries(twin):
    twin.same("FUNCTION", "LOAD", library("one", "f", flags="'no-writes', 'allow-stale'"))
    twin.same("FUNCTION", "LOAD", library("one", "g"))
    twin.same("FUNCTION", "LOAD", library("two", "F"))
    twin.same("FUNCTION", "LOAD", library("two", "g"))
    twin.same("FUNCTION", "LOAD", "REPLACE", library("two", "f"))
    twin.script("""
        FCALL g 1 key value
        FCALL_RO F 0
        FCALL_RO g 0
        FCALL h 0
        FCALL f x
        FCALL f 1
        FCALL f -1
        FUNCTION LOAD NOW code
        FUNCTION STATS
        FUNCTION LIST LIBRARYNAME O*
        FUNCTION LIST LIBRARYNAME
        FUNCTION LIST WITHCODE WITHCODE
        FUNCTION DELETE ONE
        FUNCTION DELETE one
        FCALL f 0
        FUNCTION KILL
        FUNCTION FLUSH soon
        FUNCTION FLUSH sync sync
        FUNCTION FLUSH async
        FUNCTION LIST
    """)


@pytest.mark.parametrize("policy", [(), ("APPEND",), ("REPLACE",), ("FLUSH",), ("MERGE",)])
def test_payloads_pass_both_ways(twin, policy):
    twin.same("FUNCTION", "LOAD", library("one", "f"))
    ours, theirs = twin.ours("FUNCTION DUMP"), twin.redis("FUNCTION DUMP")
    for present in (library("one", "g"), library("two", "f"), library("two", "g")):
        twin.same("FUNCTION FLUSH")
        twin.same("FUNCTION", "LOAD", present)
        answer = twin.ours.raw("FUNCTION", "RESTORE", theirs, *policy)
        assert answer == twin.redis.raw("FUNCTION", "RESTORE", ours, *policy)
        twin.script("FCALL f 0 \n FCALL g 0")
    twin.same("FUNCTION", "RESTORE", ours[:-1], *policy)


@pytest.mark.parametrize("load", ["FUNCTION LOAD", "SCRIPT LOAD"])
def test_what_was_loaded_loads_again_under_a_lower_memory_limit(load):
    source = f"local big = '{'x' * 20_000_000}' "
    if load == "FUNCTION LOAD":
        source = f"#!lua name=big\n{source} redis.register_function('f', function() return big end)"
    node = StoredNode(sizes=Sizes()).work()
    assert isinstance(node(*load.split(), source), bytes) and node("SET k v") == b"OK"
    assert node.restart(sizes=Sizes(), lua_memory_limit="16mb")("GET k") == b"v"
