"""Scripts answer as they do in Redis."""

import hashlib

import pytest

RESULTS = r"""
return
return 1, 2
return -3.99
return 2^53 + 2
return 1e300
return 0/0
return 'a\0b'
return true
return false
return {1, 'a', {2.5, {true, false}}, nil, 3}
return {n = 1}
return {}
return {'a', -1, 2^53 - 1, '', nil, 'b'}
return {1, 2^53, -2^63}
local t = {} for i = 1, 2001 do t[i] = i end return t
return {function() end, cjson.null, 1e30, -7, 5000}
return {ok = 'fine\r\nreally'}
return {ok = 1, 2}
return {err = 'MINE broke\nbadly'}
return {err = ''}
return {{err = 'A b'}, {ok = 'c'}}
return {double = 3.5}
return {{double = 1/0}, {double = 1e21}, {double = -0.1}, {double = 3}}
return {big_number = '12345678901234567890123'}
return {verbatim_string = {format = 'md', string = 'hi'}}
return {verbatim_string = {format = 'txt'}}
return {map = {a = 1, b = {map = {}}}}
return {set = {a = true, b = false}}
return setmetatable({}, {__index = function() return 'x' end})
redis.setresp(3) return {true, false}
redis.setresp(3) return false
return redis.error_reply('MY error')
return redis.error_reply('-lonely')
return redis.error_reply('')
return redis.error_reply('A \r\nb\r\n')
return redis.error_reply(1)
return redis.status_reply('PONG')
return redis.status_reply()
return {redis.sha1hex(''), redis.sha1hex(12), redis.sha1hex('a\0')}
return {redis.replicate_commands(), redis.breakpoint(), redis.set_repl(redis.REPL_ALL)}
return redis.log(redis.LOG_DEBUG, 'a', 1, {})
return redis.acl_check_cmd('get', 'k')
return {_VERSION, type(os.clock()), _G._G == _G, getmetatable('').__index == string}
local n = 0 for _ in pairs(bit) do n = n + 1 end
 return {n, type(next(bit)), type(rawget(_G, 'bit'))}
math.randomseed(10) return {math.random(1e9), math.random(-5, 5), tostring(math.random())}
math.randomseed(-1) return math.random(1e9)
return loadstring('return redis.call("ping")')()
return {loadstring('return +')}
return select(2, loadstring('return +'))
local parts = {'return ', '7'} return load(function() return table.remove(parts, 1) end)()
return loadstring(string.dump(function() return 1 end))
local f = coroutine.wrap(function(a) return coroutine.yield(a, redis.call('ping')) end)
 return {{f(1)}, f(2)}
local function count(n) if n == 0 then return 'done' end return count(n - 1) end return count(1e5)
return {('a,b'):gsub(',', '-'), ('abc'):find('b'), ('k=v'):match('(.)=(.)')}
return {unpack({1, 2, 3}, 2)}
return select('#', unpack({}, -2^31, -2^31 + 2))
return {#{1, 2, nil, 4, nil}, '\q', tostring(0/0), (function(...) return arg.n end)(1, 2)}
"""

ERRORS = r"""
return +
error('plain')
error('bare', 0)
error()
error({})
error({err = 'CODE text'})
error(redis.error_reply('X y'))
local a = 1
 local b = nil
 return a + b
return missing
created = 1
redis.call = 1
string.x = 1
getmetatable('').__index = 1
getmetatable(_G).__index = 1
rawset(_G, 'a', 1)
setmetatable(_G, {})
table.insert(redis, 1)
return print
return io
return os.execute('true')
return debug
return getfenv
return newproxy
return python
return redis.call()
return redis.call('nosuch')
return redis.call('get')
return redis.call('get', {})
return redis.call('get', true)
redis.call('get', cjson.null)
redis.call('mget', type, coroutine.create(function() end), coroutine.wrap(function() end))
return redis.call(unpack({}))
local t = {} for i = 1, 99 do t[i] = i end t[90] = {} return redis.call('mget', unpack(t))
return redis.call('mset', 'a', 1, 'b', 2, 'c', nil)
return redis.call('multi')
return redis.call('eval', 'return 1', 0)
return redis.pcall('config', 'nosuch')
redis.call('set', 'k', 'v')
 local function f()
 return redis.call('incr', 'k')
 end
 f()
return redis.pcall('incr', 'k')
return {pcall(redis.call, 'incr', 'k')}
return select(2, pcall(redis.call, 'incr', 'k'))
return select(2, xpcall(function() redis.call('incr', 'k') end, function(e) return e.err end))
return select(2, pcall(function() local x = string.find() end))
return select(2, coroutine.resume(coroutine.create(function() error('inside') end)))
coroutine.wrap(function() error('inside') end)()
return string.find('a', '[')
return table.insert(1, 1)
for _ in pairs(1) do end
return unpack({}, 0, 2^31 - 1)
return unpack({}, 1, 1e6)
return redis.sha1hex()
return redis.setresp(4)
return redis.setresp()
return redis.set_repl(9)
return redis.log(9, 'x')
return redis.log('x', 'x')
return redis.log(1)
return redis.acl_check_cmd('nosuch')
return redis.acl_check_cmd('get')
return math.random(0)
return math.random(1, 2, 3)
local function f() return 1 + f() end return f()
"""

REPLIES = r"""
return redis.call('set', KEYS[1], 1.5)
return {redis.call('get', KEYS[1]), type(redis.call('get', 'none')), KEYS, ARGV}
return redis.call('mget', KEYS[1], 'none', KEYS[1])
return {redis.call('incrby', 'n', -2^52), redis.call('incrby', 'big', '9223372036854775807') > 0}
for _, n in ipairs({0.1, 1e15, 2^62, 2^63, -1e300, 1/0, 1e-7}) do redis.call('append', 'l', n) end
return redis.call('get', 'l')
local t = {} for i = 1, 7999 do t[i] = i end return redis.call('rpush', 'list', unpack(t))
return redis.call('lrange', 'list', 0, -1)
redis.call('zadd', 'z', 1.5, 'm') redis.setresp(3) return redis.call('zpopmin', 'z', 1)
return type(redis.call('blpop', 'none', 0))
return type(redis.call('xread', 'streams', 'none', 0))
redis.call('hset', 'h', 'f', 'v') redis.call('sadd', 's', 'm') redis.call('xadd', 'x', 1, 'f', 'v')
return {redis.call('hgetall', 'h'), redis.call('smembers', 's'), redis.call('xrange', 'x', 0, '+')}
redis.setresp(3) return {redis.call('hgetall', 'h'), redis.call('smembers', 's')}
redis.setresp(3) return redis.call('xread', 'streams', 'x', 0)
redis.setresp(3) local r = redis.call('mget', 'none', KEYS[1]) return {type(r[1]), r[2]}
redis.setresp(3) return type(redis.call('get', 'none'))
redis.call('select', 1) return redis.call('exists', KEYS[1])
return redis.call('exists', KEYS[1])
"""


# A script's last command runs after Lua has returned.
FINAL_CALLS = r"""
return redis.call('set', 'k', '9223372036854775807')
return redis.call('incrby', 'k', 0)
return redis.call('incrby', 'n', '-9007199254740993')
return redis.call('bitfield', 'k', 'get', 'i64', 0, 'overflow', 'fail', 'incrby', 'u2', 0, 9)
return redis.call('set', 'k', '*-1\r\n$-1\r\n')
return redis.call('mget', 'none', 'k', 'none')
return redis.call('lpop', 'none', 2)
return redis.call('geopos', 'none', 'a', 'b')
return redis.call('type', 'k')
local a = 1
 if a == 2 then return redis.call('ping') end
 return redis.call('hget',
 'k', 'f')
return redis.call('echo', redis.call('get', 'k'))
return redis.call('echo', (function() return redis.call('get', 'k') .. '!' end)())
return (redis.call('ping')).ok, 2
return redis.call, 1, 'ping'
local t = {call = function() return 'mine' end} return (t or redis).call('ping')
local t = {call = function() return 'mine' end} return (redis.call and t.call)('ping')
local seen do local call = redis.call seen = call('ping').ok end local z return (nil)(seen)
local call = redis.call local reply = call('ping') return call('echo', reply.ok)
return type(loadstring("return redis.call('ping')")())
"""

# Each follows a function `f` with four or more named parameters and `...`.
VARARGS = r"""
f = function(a, b, c, d, ...) return {a, b, c, d, arg.n, unpack(arg)} end
f = function(a, b, c, d, ...) return {a or 0, d or 0, type(arg), select('#', ...), ...} end
f = function(a, b, c, d, e, ...) local x, y, z = ... a = ... return {a, b, x, y, z, (...)} end
f = function(a, b, c, d, ...) return ... end
f = function(a, b, c, d, ...) local n = 0
 for i = 1, 3 do for _, v in ipairs({...}) do n = n + (i > 1 and ... or v) end end
 while n < 50 do n = n + (... or 7) end return (function() return {n, a, d} end)() end
local t = {} function t:m(a, b, c, ...) return {self == t, c, ...} end
 f = function(...) return t:m(...) end
f = function(a, b, c, d, ...) local x = ...
 return d.field + x end
"""


def test_final_calls(same_scripts):
    same_scripts(FINAL_CALLS)


def test_named_parameters_before_varargs(twin):
    for definition in VARARGS.strip().replace("\n ", "\0").splitlines():
        for count in (0, 2, 4, 5, 8):
            script = f"local f {definition} return {{f(unpack(ARGV))}}".replace("\0", "\n")
            twin.same("EVAL", script, 0, *range(count))


def test_results(same_scripts):
    same_scripts(RESULTS)


def test_errors(same_scripts):
    same_scripts(ERRORS)


def test_replies_of_commands(same_scripts):
    same_scripts(REPLIES, 2, "k", "other", "first", "second")


@pytest.mark.parametrize("keys", [0, 3, 9000])
def test_more_arguments_than_fit_on_the_stack(twin, keys):
    twin.same("EVAL", "return {#KEYS, #ARGV, KEYS[#KEYS], ARGV[1]}", keys, *range(10_000))


def test_the_cache(twin):
    name = hashlib.sha1(b"return 1").hexdigest()
    twin.script(f"""
        SCRIPT FLUSH
        EVALSHA {name} 0
        EVALSHA short x
        EVAL "return 1" x
        EVAL "return 1" -1
        EVAL "return 1" 1
        SCRIPT EXISTS {name} other
        EVAL "return 1" 0
        SCRIPT EXISTS {name.upper()}
        EVALSHA_RO {name.upper()} 0
        SCRIPT LOAD "return 1"
        SCRIPT LOAD "return +"
        SCRIPT LOAD "return 1" EVICTABLE
        SCRIPT FLUSH soon
        SCRIPT FLUSH async
        EVALSHA {name} 0
        SCRIPT KILL
    """)


@pytest.mark.parametrize(
    "meddling",
    [
        "ARGV[9], KEYS[2] = 'x', 'y'",
        "table.insert(KEYS, 'y')",
        "local t = ARGV t[9] = 'x'",
        "setmetatable(ARGV, {__index = function() return 'x' end})",
        "(function() KEYS[2] = 'y' end)()",
        "_G['AR' .. 'GV'][9] = 'x'",
        "loadstring('ARGV[9] = 1')()",
        "local t = {} for i = 1, 2 do t = i == 1 and ARGV or t end t[9] = 'x'",
    ],
)
def test_no_script_sees_the_keys_or_arguments_of_an_earlier_one(run, meddling):
    reader = "return {#KEYS, #ARGV, KEYS[1], KEYS[2] or '', ARGV[2] or '', ARGV[9] or ''}"
    assert run("EVAL", reader, 1, "k", "a", "b", "c", "d") == [1, 4, b"k", b"", b"b", b""]
    assert run("EVAL", f"{meddling} return 1", 1, "other", "a", "b") == 1
    assert run("EVAL", reader, 1, "k", "a") == [1, 1, b"k", b"", b"", b""]


def test_commands_and_scripts_of_each_length(twin):
    for count in range(9):
        words = "".join(f", 'w{index}'" for index in range(count))
        for last in ("7", "nil", "{}", "nil, 7"):
            twin.same("EVAL", f"return redis.pcall('rpush', 'k'{words}, {last})", 0)
        for keys in range(min(count, 2) + 1):
            twin.same("EVAL", "return {KEYS, ARGV, #ARGV}", keys, *range(count))
            twin.same("EVAL", "return {#KEYS, #ARGV, ARGV[#ARGV]}", keys, *range(count))


def test_flags(twin):
    twin.script(r"""
        EVAL "#!lua" 0
        EVAL "#!js\nreturn 1" 0
        EVAL "#!lua \"\nreturn 1" 0
        EVAL "#!lua name=x\nreturn 1" 0
        EVAL "#!lua flags=fast\nreturn 1" 0
        EVAL "#!lua flags=\nerror('on line 2')" 0
        EVAL "#!lua flags=no-cluster,allow-oom\nreturn redis.call('set', 'k', 1)" 0
        EVAL "#!lua flags=no-writes\nreturn redis.call('set', 'k', 1)" 0
        EVAL "#!lua flags=no-writes\nreturn redis.call('publish', 'c', 1)" 0
        EVAL_RO "#!lua\nreturn 1" 0
        EVAL_RO "#!lua flags=no-writes\nreturn redis.call('get', 'k')" 0
        EVAL_RO "return redis.call('del', 'k')" 0
        MULTI
        EVAL "return redis.call('incr', 'k')" 0
        EVAL "return redis.call('hget', 'k', 'f')" 0
        EXEC
    """)
