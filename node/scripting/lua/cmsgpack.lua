-- The `cmsgpack` library. As in Redis, it knows neither the bin nor the ext types.

local modules = ...
local errors, binary = modules.errors, modules.binary
local fail, integer, read_integer = errors.fail, binary.integer, binary.read_integer
local byte, char, sub, concat = string.byte, string.char, string.sub, table.concat
local next, select, type = next, select, type

-- Deeper tables are packed as nil, which also ends cycles.
local PACK_DEPTH = 16
local UNPACK_DEPTH = 4000
local MOST_RESULTS = 7990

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

local function count_entries(container)
  local count, highest, is_list = 0, 0, true
  for key in next, container do
    count = count + 1
    if is_list and (key == count or type(key) == "number" and key > 0 and key % 1 == 0) then
      if key > highest then highest = key end
    else
      is_list = false
    end
  end
  return count, is_list and highest == count
end

-- Appends to `out`, which holds `used` pieces, and returns how many it then holds.
local function pack_value(value, out, used, depth)
  local kind = type(value)
  used = used + 1
  if kind == "string" then
    local length = #value
    out[used] = length < 32 and CHAR[0xa0 + length]
      or length < 256 and char(0xd9, length)
      or long_header(0xda, length)
    used = used + 1
    out[used] = value
  elseif kind == "number" then
    out[used] = pack_number(value)
  elseif kind == "boolean" then
    out[used] = value and "\195" or "\194"
  elseif kind ~= "table" or depth == PACK_DEPTH then
    out[used] = "\192"
  else
    local count, is_list = count_entries(value)
    if is_list then
      out[used] = count < 16 and CHAR[0x90 + count] or long_header(0xdc, count)
      for index = 1, count do
        used = pack_value(value[index], out, used, depth + 1)
      end
    else
      out[used] = count < 16 and CHAR[0x80 + count] or long_header(0xde, count)
      for key, item in next, value do
        used = pack_value(item, out, pack_value(key, out, used, depth + 1), depth + 1)
      end
    end
  end
  return used
end

local function truncated()
  fail("Missing bytes in input.")
end

local unpack_value

local function unpack_string(data, at, length)
  if at + length - 1 > #data then truncated() end
  return sub(data, at, at + length - 1), at + length
end

local function unpack_list(data, at, count, depth)
  local list = {}
  for index = 1, count do
    list[index], at = unpack_value(data, at, depth + 1)
  end
  return list, at
end

local function unpack_map(data, at, count, depth)
  local map, key, value = {}, nil, nil
  for _ = 1, count do
    key, at = unpack_value(data, at, depth + 1)
    value, at = unpack_value(data, at, depth + 1)
    if key == nil or key ~= key then error("table index is " .. (key and "NaN" or "nil"), 0) end
    map[key] = value
  end
  return map, at
end

-- By tag: the width of the number that follows, and what that number is.
local WIDE = {
  [0xca] = { 4, float = true },
  [0xcb] = { 8, float = true },
  [0xcd] = { 2 },
  [0xce] = { 4 },
  [0xcf] = { 8, signed = true }, -- Redis reads it so
  [0xd0] = { 1, signed = true },
  [0xd1] = { 2, signed = true },
  [0xd2] = { 4, signed = true },
  [0xd3] = { 8, signed = true },
  [0xd9] = { 1, length_of = unpack_string },
  [0xda] = { 2, length_of = unpack_string },
  [0xdb] = { 4, length_of = unpack_string },
  [0xdc] = { 2, length_of = unpack_list },
  [0xdd] = { 4, length_of = unpack_list },
  [0xde] = { 2, length_of = unpack_map },
  [0xdf] = { 4, length_of = unpack_map },
}

-- Returns the value at `at`, and where the next begins.
function unpack_value(data, at, depth)
  local tag = byte(data, at) or truncated()
  at = at + 1
  if tag < 0x80 then return tag, at end
  if depth > UNPACK_DEPTH then fail("stack overflow (input nested too deeply)") end
  if tag < 0x90 then return unpack_map(data, at, tag - 0x80, depth) end
  if tag < 0xa0 then return unpack_list(data, at, tag - 0x90, depth) end
  if tag < 0xc0 then return unpack_string(data, at, tag - 0xa0) end
  if tag == 0xcc then return byte(data, at) or truncated(), at + 1 end
  if tag >= 0xe0 then return tag - 256, at end
  if tag == 0xc0 then return nil, at end
  if tag == 0xc2 or tag == 0xc3 then return tag == 0xc3, at end
  local form = WIDE[tag] or fail("Bad data format in input.")
  local width = form[1]
  if at + width - 1 > #data then truncated() end
  if form.float then return binary.read_float(data, at, width), at + width end
  local number = read_integer(data, at, width, form.signed)
  if form.length_of then return form.length_of(data, at + width, number, depth) end
  return number, at + width
end

-- With neither a limit nor an offset, all values. Otherwise the next offset comes before them.
local function unpack_values(data, limit, offset)
  if offset < 0 or limit < 0 then
    fail("Invalid request to unpack with offset of %d and limit of %d.", offset, #data)
  elseif offset > #data then
    fail("Start offset %d greater than input length %d.", offset, #data)
  end
  local whole = limit == 0 and offset == 0
  local values, count, at = { nil, nil }, 0, offset + 1
  while at <= #data and (whole or count < limit) do
    count = count + 1
    if count > MOST_RESULTS then
      fail("stack overflow (too many return values at once; "
        .. "use unpack_one or unpack_limit instead.)")
    end
    values[count + 1], at = unpack_value(data, at, 0)
  end
  values[1] = at > #data and -1 or at - 1
  return unpack(values, whole and 2 or 1, count + 1)
end

local function optional_offset(index, name, ...)
  return select(index, ...) == nil and 0 or errors.integer(index, name, ...)
end

local cmsgpack = { _NAME = "cmsgpack", _VERSION = "lua-cmsgpack 0.4.0" }

function cmsgpack.pack(...)
  local out, count = binary.new_buffer(), select("#", ...)
  if count == 0 then errors.bad_argument(0, "pack", "MessagePack pack needs input.") end
  local used = pack_value(..., out, 0, 0)
  local values = count > 1 and { ... }
  for index = 2, count do
    used = pack_value(values[index], out, used, 0)
  end
  return concat(out, "", 1, used)
end

function cmsgpack.unpack(...)
  local data = ...
  return unpack_values(type(data) == "string" and data or errors.string(1, "unpack", ...), 0, 0)
end

function cmsgpack.unpack_one(...)
  local offset = optional_offset(2, "unpack_one", ...)
  return unpack_values(errors.string(1, "unpack_one", ...), 1, offset)
end

function cmsgpack.unpack_limit(...)
  local limit = errors.integer(2, "unpack_limit", ...)
  local offset = optional_offset(3, "unpack_limit", ...)
  return unpack_values(errors.string(1, "unpack_limit", ...), limit, offset)
end

return cmsgpack
