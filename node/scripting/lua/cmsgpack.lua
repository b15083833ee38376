-- The `cmsgpack` library. As in Redis, it knows neither the bin nor the ext types.

local modules, host = ...
local errors, binary = modules.errors, modules.binary
local fail, integer, decode = errors.fail, binary.integer, host.decode_msgpack
local coded, decoded = modules.items.coded, modules.items.decoded
local new_buffer, finish = modules.output.buffer, modules.output.finish
local char, sub = string.char, string.sub
local next, select, type = next, select, type

-- Deeper tables are packed as nil, which also ends cycles.
local PACK_DEPTH = 16
local NO_LIMIT = 2 ^ 31

local CHAR = {}
for code = 0, 255 do CHAR[code] = char(code) end

local function pack_number(number)
  if number % 1 ~= 0 or number >= 2 ^ 63 or number < -2 ^ 63 then
    local single = binary.float(number, 4)
    if binary.read_float(single, 1, 4) == number then return "\202" .. single end
    return "\203" .. binary.float(number, 8)
  elseif number >= 0 then
    if number < 2 ^ 7 then return CHAR[number] end
    if number < 2 ^ 8 then return "\204" .. CHAR[number] end
    if number < 2 ^ 16 then return "\205" .. integer(number, 2) end
    if number < 2 ^ 32 then return "\206" .. integer(number, 4) end
    return "\207" .. integer(number, 8)
  end
  if number >= -32 then return char(number + 256) end
  if number >= -2 ^ 7 then return char(0xd0, number + 256) end
  if number >= -2 ^ 15 then return "\209" .. integer(number, 2) end
  if number >= -2 ^ 31 then return "\210" .. integer(number, 4) end
  return "\211" .. integer(number, 8)
end

-- `tag` introduces a 16-bit length, and the tag after it a 32-bit one.
local function long_header(tag, length)
  if length < 2 ^ 16 then return char(tag) .. integer(length, 2) end
  return char(tag + 1) .. integer(length, 4)
end

local function string_header(length)
  return length < 32 and CHAR[0xa0 + length] or length < 256 and char(0xd9, length)
    or long_header(0xda, length)
end

local names, keep_name = modules.output.name_cache()
-- The commonest values, packed.
local COMMON = { [true] = "\195", [false] = "\194" }
for number = -32, 255 do COMMON[number] = pack_number(number) end

-- Its length, if its keys are those of a list.
local function list_length(container)
  local count, highest = 0, 0
  for key in next, container do
    count = count + 1
    if key ~= count and (names[key] or type(key) ~= "number" or key < 1 or key % 1 ~= 0) then
      return nil
    end
    if key > highest then highest = key end
  end
  return highest == count and count
end

local pack_value

local function pack_map(map, out, header, depth)
  local used, count = header, 0
  out[header] = ""
  for key, item in next, map do
    local name = names[key]
    if name then
      used = used + 1
      out[used] = name
    else
      used = pack_value(key, out, used, depth)
      if type(key) == "string" and #key < 32 then keep_name(key, out[used - 1] .. key) end
    end
    used, count = pack_value(item, out, used, depth), count + 1
  end
  out[header] = count < 16 and CHAR[0x80 + count] or long_header(0xde, count)
  return used
end

-- Appends to `out`, which holds `used` pieces, and returns how many it then holds.
function pack_value(value, out, used, depth)
  used = used + 1
  local packed = COMMON[value]
  if packed then
    out[used] = packed
    return used
  end
  local kind = type(value)
  if kind == "string" then
    out[used], out[used + 1] = string_header(#value), value
    return used + 1
  elseif kind == "number" then
    out[used] = pack_number(value)
  elseif kind ~= "table" or depth == PACK_DEPTH then
    out[used] = "\192"
  else
    local count = list_length(value)
    if not count then return pack_map(value, out, used, depth + 1) end
    out[used] = count < 16 and CHAR[0x90 + count] or long_header(0xdc, count)
    for index = 1, count do
      used = pack_value(value[index], out, used, depth + 1)
    end
  end
  return used
end

-- Lua itself complains of a bad key, and names no line.
local function refuse(problem)
  if problem:find("^table index") then error(problem, 0) end
  fail("%s", problem)
end

-- The values that the items stand for, in a table.
local function values_of(items, count)
  local values, at = {}, 1
  for index = 1, count do
    local value = items[at]
    at = at + 1
    if not value then value, at = coded(items, at) end
    values[index] = value
  end
  return values
end

local function unpack_all(data)
  local items, problem = decoded(decode(data, NO_LIMIT))
  if not items then refuse(problem) end
  local count = items[#items - 1]
  if count == 1 then return items[1] or (coded(items, 2)) end
  return unpack(values_of(items, count), 1, count)
end

-- The next offset, and then the values. With neither a limit nor an offset, only all values.
local function unpack_some(data, limit, offset)
  if offset < 0 or limit < 0 then
    fail("Invalid request to unpack with offset of %d and limit of %d.", offset, #data)
  elseif offset > #data then
    fail("Start offset %d greater than input length %d.", offset, #data)
  elseif limit == 0 and offset == 0 then
    return unpack_all(data)
  end
  limit, offset = limit < NO_LIMIT and limit or NO_LIMIT, offset == offset and offset or 0
  -- The node gets a copy of what it decodes, so a walk over a long string passes it in parts.
  local size, items, problem = 64, nil, nil
  repeat
    size = size * 4
    items, problem = decoded(decode(sub(data, offset + 1, offset + size), limit))
  until offset + size >= #data or items and items[#items - 1] == limit
  if not items then refuse(problem) end
  local count, after = items[#items - 1], offset + items[#items]
  return after == #data and -1 or after, unpack(values_of(items, count), 1, count)
end

local function optional_offset(index, name, ...)
  return select(index, ...) == nil and 0 or errors.integer(index, name, ...)
end

local cmsgpack = { _NAME = "cmsgpack", _VERSION = "lua-cmsgpack 0.4.0" }

function cmsgpack.pack(...)
  local out, count = new_buffer(), select("#", ...)
  if count == 0 then errors.bad_argument(0, "pack", "MessagePack pack needs input.") end
  local used = pack_value(..., out, 0, 0)
  local values = count > 1 and { ... }
  for index = 2, count do
    used = pack_value(values[index], out, used, 0)
  end
  return finish(out, used)
end

function cmsgpack.unpack(...)
  local data = ...
  return unpack_all(type(data) == "string" and data or errors.string(1, "unpack", ...))
end

function cmsgpack.unpack_one(...)
  local offset = optional_offset(2, "unpack_one", ...)
  return unpack_some(errors.string(1, "unpack_one", ...), 1, offset)
end

function cmsgpack.unpack_limit(...)
  local limit = errors.integer(2, "unpack_limit", ...)
  local offset = optional_offset(3, "unpack_limit", ...)
  return unpack_some(errors.string(1, "unpack_limit", ...), limit, offset)
end

return cmsgpack
