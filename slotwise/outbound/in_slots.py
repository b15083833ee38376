"""INSLOTS for a Redis, which has no slots: a script that visits every key."""

from typing import Final

from slotwise.cluster.slots import SLOT_COUNT
from slotwise.node.changes.replay import slots_in

_SCRIPT: Final = b"""
local mask, action = ARGV[1], ARGV[2]
local crcs = {}
for byte = 0, 255 do
  local crc = byte * 256
  for _ = 1, 8 do crc = bit.bxor(crc * 2, crc >= 32768 and 0x11021 or 0) end
  crcs[byte] = crc
end
local function is_inside(key)
  local tag, crc = key:match('{([^}]*)}'), 0
  if not tag or tag == '' then tag = key end
  for i = 1, #tag do
    crc = bit.bxor(crc % 256 * 256, crcs[bit.bxor(bit.rshift(crc, 8), tag:byte(i))])
  end
  return mask:byte(crc % 16384 + 1) == 49
end
local function each_key(db, visit)
  redis.call('select', db)
  local cursor = '0'
  repeat
    local page = redis.call('scan', cursor, 'COUNT', 1000)
    cursor = page[1]
    for _, key in ipairs(page[2]) do if is_inside(key) then visit(key) end end
  until cursor == '0'
end
if action == 'flush' then
  for db = ARGV[4] or 0, ARGV[4] or math.huge do
    if redis.pcall('select', db).err then return end
    each_key(db, function(key) redis.call('unlink', key) end)
  end
  return
end
local spare, first, second, keys = ARGV[3], ARGV[4], ARGV[5], {}
for _, db in ipairs({first, second}) do each_key(db, function(key) keys[key] = true end) end
for key in pairs(keys) do
  redis.call('select', first)
  local is_in_first = redis.call('exists', key) == 1
  if is_in_first then
    redis.call('rename', key, spare)
    redis.call('move', spare, second)
  end
  redis.call('select', second)
  redis.call('move', key, first)
  if is_in_first then redis.call('rename', spare, key) end
end
"""


def in_slots(ranges: bytes, is_swap: bool, databases: list[int], spare_key: bytes) -> list[bytes]:
    """Swaps the keys in these slots between two databases. Or deletes them, from one database or,
    if none is given, from all."""
    slots = slots_in(ranges)
    mask = b"".join(b"1" if slot in slots else b"0" for slot in range(SLOT_COUNT))
    action = b"swap" if is_swap else b"flush"
    return [b"EVAL", _SCRIPT, b"0", mask, action, spare_key, *(b"%d" % db for db in databases)]
