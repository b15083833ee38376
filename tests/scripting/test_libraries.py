"""cjson, cmsgpack, struct and bit give Redis's bytes and errors."""

import json
import random

import msgpack
import pytest

pytestmark = pytest.mark.parametrize("twin", [2], indirect=True)

CJSON = r"""
return cjson.encode({a = 1, bb = {1, 2, {}}, c = 'x/y"\0\127\200\n', [5] = true, d = cjson.null})
return cjson.encode({0.1, 1e15, 123456789012345678, -0.5, 1/3, false})
return cjson.encode({[1] = 1, [4] = 4})
return cjson.encode({[1] = 1, [40] = 4})
return cjson.encode({[1.5] = 1, [0] = 2})
return cjson.encode({[true] = 1})
local t = {} for i = 1, 1200 do t[i] = cjson.encode({['k/' .. i % 600] = i}) end return t
return cjson.encode(nil)
return cjson.encode()
return cjson.encode(type)
return cjson.encode(1/0)
local t = {} t[1] = t return cjson.encode(t)
local j = cjson.new() j.encode_sparse_array(true) return j.encode({[40] = 4})
local j = cjson.new() j.encode_invalid_numbers('null') return j.encode({0/0, 1/0})
local j = cjson.new() j.encode_invalid_numbers(true) return j.encode({0/0, -1/0})
local j = cjson.new() j.encode_number_precision(3) return j.encode(math.pi)
local j = cjson.new() j.decode_max_depth(1) return j.decode('[ [1]]')
local j = cjson.new() j.decode_invalid_numbers('off') return j.decode('[0x1]')
local j = cjson.new() j.decode_array_with_array_mt(true) return j.encode(j.decode('[[],{},[1]]'))
return {cjson.encode_sparse_array()}
return {cjson.encode_max_depth(), cjson.encode_keep_buffer()}
return {tostring(cjson.null), type(cjson.null)}
return cjson.encode_number_precision(15)
return cjson.encode_keep_buffer('maybe')
return cjson.decode_max_depth(1, 2)
return cjson.decode({})
return cjson.decode(12)
local t = {} for i = 1, 3000 do t[i] = {a = i, b = false} end
 return cjson.encode(cjson.decode(cjson.encode(t)))
local j = cjson.new() j.encode(123) j.encode_number_precision(1) return j.encode({123, true})
return cjson.encode(setmetatable({1, nil, 3}, {__index = function() return 2 end}))
return cjson.decode(string.rep('[', 2000))
return select(2, pcall(cjson.decode, '{'))
"""

JSON_TEXTS = r"""
[1, -0, 1.5e3, 1E-2, 01, 0x1F, +1, -.5, 1., inf, -Infinity]
{"a": {"b": [true, false, null]}, "a": 2, "": "\"\\\/\b\f\n\r\t"}
"\u0041\u00e9\u20ac\ud83d\ude00\u0000"
"\ud83d"
"\ude00"
"\x"
"open
[1,]
[1 2]
[ 1 , 2  ,  [  ] , {  } , { "a\n" :  "b" ,	"c"	: "\\" } , "d" ]
{"a\x": 1}
{"a": 1 "b": 2}
{"a": }
[12, 1234567890123456789012, 99999999999999, 100000000000000, 1023, 1024]
{"a" 1}
{"a": 1,}
{1: 2}
[1.2.3]
[0x1.8p1, 0x1p9999, -0x.8, 0x, 1]
[nan(1), -nan, 00, 0, 999999999999999, 9999999999999999]
[1}
{"a": 1]
{"a": 1, ]
[1, }
1, 2
"\ud83d\u0041"
fals
[1e]
-
tru
nullx
1 1
]

""".splitlines()

CMSGPACK = r"""
local out = {} for power = 0, 64 do
 for _, n in ipairs({2^power, 2^power - 1, -2^power, -2^power - 1}) do
 out[#out + 1] = cmsgpack.pack(n) .. string.format('%.17g', cmsgpack.unpack(cmsgpack.pack(n)))
 end end return out
return cmsgpack.pack(0.5, 0.1, 1/0, -1/0, 1e300, 5e-324, 2^-149, 2^-130, 3.4028235677973366e38)
local out = {} for _, n in ipairs({0, 31, 32, 255, 256, 65535, 65536}) do
 out[#out + 1] = cmsgpack.pack(string.rep('x', n)):sub(1, 6) end return out
local t = {} for i = 1, 70000 do t[i] = i end return redis.sha1hex(cmsgpack.pack(t))
local t = {} for i = 1, 20 do t['k' .. i] = i end return cmsgpack.pack(t)
return cmsgpack.pack({}, {1, nil, 3}, {a = {true, false}}, nil, type, cjson.null)
local t = {} t.x = t return cmsgpack.pack(t)
return cmsgpack.pack()
return {cmsgpack.unpack('')}
return cmsgpack.unpack('\146\1')
return cmsgpack.unpack('\196\1a')
return cmsgpack.unpack('\219\255\255\255\255')
return cmsgpack.unpack('\221\255\255\255\255')
return cmsgpack.unpack('\129\192\1')
return tostring(cmsgpack.unpack('\207\255\255\255\255\255\255\255\255'))
return {cmsgpack.unpack_one('\1\2\3', 1)}
return {cmsgpack.unpack_one('\1', 0)}
return {cmsgpack.unpack_limit('\1\2\3', 2)}
return {cmsgpack.unpack_limit('\1\2\3', 0, 1)}
return cmsgpack.unpack('\129\192\146\1')
return cmsgpack.unpack('\130\203\127\248\0\0\0\0\0\0\1')
return {select('#', cmsgpack.unpack('\192\194\195\192')), #cmsgpack.unpack('\148\1\192\3\192')}
local data, at, out = cmsgpack.pack(('x'):rep(255), ('y'):rep(5000), {1}, 2):rep(3), 0, {}
 repeat at, out[#out + 1] = cmsgpack.unpack_one(data, at) until at == -1 return out
return {cmsgpack.unpack_limit(('\1'):rep(2000), 300, 5)}
local t = {} for i = 1, 3000 do t[i] = {i, false} end return cmsgpack.unpack(cmsgpack.pack(t))
local t = {} for i = 1, 1200 do t[i] = cmsgpack.pack({['k' .. i % 600] = i}) end return t
return cmsgpack.unpack_one('\1', 2)
return cmsgpack.unpack_limit('\1', -1)
"""

STRUCT = r"""
return struct.pack('bBhHiIlLT', -1, 255, -2, 65535, -3, 2^32 - 1, -2^40, 2^63, 7.9)
return struct.pack('>i3I12<i2 x', -2, 5, 258)
return struct.pack('!4bi!bd!2bl', 1, 2, 3, 4.5, 6, 7)
return struct.pack('>fdff<fd', 0.1, 0.1, 1e39, 1e-45, -0.5, 1/0)
return struct.pack('sc0c2c', 'ab', 'cd', 'efg', 12)
return {struct.unpack('>bHi3l', struct.pack('>bHi3l', -5, 40000, -70000, -2^50))}
return tostring(struct.unpack('f', struct.pack('f', 0.1)))
return {struct.unpack('Bc0sx', '\2abcd\0\0')}
return {struct.unpack('!bi', 'a...\1\0\0\0')}
return {struct.unpack('b', 'abc', 3)}
return {struct.size('!bic3xd'), struct.size('<i2 T')}
return struct.pack('c3', 'a')
return struct.pack('i', 'a')
return struct.pack('z')
return struct.pack('i33', 1)
return struct.pack('!3')
return struct.pack('c99999999999')
return struct.unpack('i', 'a')
return struct.unpack('s', 'a')
return struct.unpack('c0', 'a')
return struct.unpack('b', 'a', 0)
return struct.size('s')
return struct.size('c0')
"""

BIT = r"""
local out, some = {}, {0, 1, -1, 5, 31, 33, 2.5, 3.5, 2^31, -2^31, 2^40 + 9, 0x12345678, '7'}
 for _, name in ipairs({'band', 'bor', 'bxor', 'lshift', 'rshift', 'arshift', 'rol', 'ror',
 'tobit', 'bnot', 'bswap', 'tohex'}) do for _, a in ipairs(some) do for _, b in ipairs(some) do
 out[#out + 1] = bit[name](a, b) end end end return out
return {bit.bor(1, 2, 4, 8), bit.band(7), bit.tohex(255), bit.tohex(255, -4)}
return bit.band()
return bit.bor(1, 'x')
return bit.lshift(1)
"""


@pytest.mark.parametrize("scripts", [CJSON, CMSGPACK, STRUCT, BIT], ids=lambda text: text[8:12])
def test_library(same_scripts, scripts):
    same_scripts(scripts)


def test_json_texts(twin):
    script = """local j = cjson.new()
        j.encode_invalid_numbers(true)
        return j.encode(j.decode(ARGV[1]))"""
    for text in [*JSON_TEXTS, '["a\0b"]', "12\0junk", "\0", "1\0"]:
        twin.same("EVAL", script, 0, text)


def _document(chance, depth=0):
    kind = chance.randrange(7 if depth < 3 else 5)
    if kind == 5:
        return [_document(chance, depth + 1) for _ in range(chance.randrange(5))]
    if kind == 6:
        return {f"k{chance.randrange(99)}": _document(chance, depth + 1) for _ in range(4)}
    text = "".join(chance.choices('ab"/\\\né€', k=chance.randrange(40)))
    whole = chance.randrange(-(2**50), 2**50) >> chance.randrange(50)
    return [text, whole, chance.uniform(-1e6, 1e6), chance.random() < 0.5, None][kind]


def _damaged(chance, data):
    at = chance.randrange(len(data))
    return data[:at] + bytes([chance.choice(data)]) + data[at + chance.randrange(3) :]


def test_random_documents_whole_and_damaged(twin):
    chance = random.Random(1)
    from_json = "local v = cjson.decode(ARGV[1]) return {cjson.encode(v), cmsgpack.pack(v)}"
    from_msgpack = "return cjson.encode({(cmsgpack.unpack(ARGV[1]))})"
    for _ in range(200):
        document = _document(chance)
        text = json.dumps(document, indent=chance.choice([None, 1])).encode()
        packed = msgpack.packb(document)
        for script, data in ((from_json, text), (from_msgpack, packed)):
            twin.same("EVAL", script, 0, data)
            # Damage can make long keys, which Redis's Lua hashes into another order.
            request = ("EVAL", script, 0, _damaged(chance, data))
            assert sorted(twin.ours.raw(*request)) == sorted(twin.redis.raw(*request)), request
