-- Lua values to JSON text, as cjson writes it.

local modules = ...
local fail, null = modules.errors.fail, modules.json_scanner.null
local new_buffer = modules.binary.new_buffer
local find, format, gsub, concat = string.find, string.format, string.gsub, table.concat
local getmetatable, next, rawget, type = getmetatable, next, rawget, type

local SPECIAL = '[%c"\\/]'
local ESCAPES = { ["\127"] = "\\u007f" }
for code = 0, 31 do
  ESCAPES[string.char(code)] = format("\\u%04x", code)
end
for letter, raw in pairs(modules.json_scanner.ESCAPES) do
  ESCAPES[raw] = "\\" .. letter
end

local function refuse(value, reason)
  fail("Cannot serialise %s: %s", type(value), reason)
end

local function escaped(text)
  if find(text, '^[^%c"\\/]*$') then return text end
  return (gsub(text, SPECIAL, ESCAPES))
end

-- Objects use the same few names over and over, so short ones are kept as they are written.
local MOST_NAMES, LONGEST_NAME = 500, 40
local names, name_count = {}, 0

-- Formatting a number costs more than all the rest, so these are kept too.
local SMALL_NUMBERS = {}

local function number_text(number, options)
  if number - number ~= 0 then
    local policy = options.encode_invalid_numbers or refuse(number, "must not be NaN or Inf")
    if policy == "null" then return "null" end
    if number ~= number then return "nan" end
  end
  local precision = options.encode_number_precision
  if precision ~= 14 then return format("%." .. precision .. "g", number) end
  if number % 1 ~= 0 or number < 1 or number >= 1e14 then return format("%.14g", number) end
  local digits = SMALL_NUMBERS[number] or format("%d", number)
  if number < 1024 then SMALL_NUMBERS[number] = digits end
  return digits
end

-- A key and its colon.
local function name_text(key, options)
  local kind = type(key)
  if kind == "number" then return '"' .. number_text(key, options) .. '":' end
  if kind ~= "string" then refuse(key, "table key must be a number or string") end
  local name = '"' .. escaped(key) .. '":'
  if #key <= LONGEST_NAME then
    if name_count == MOST_NAMES then names, name_count = {}, 0 end
    names[key], name_count = name, name_count + 1
  end
  return name
end

-- The length of the array that the table stands for, or nil if it is an object.
local function array_length(container, options)
  local metatable = getmetatable(container)
  if metatable and type(metatable) == "table" and metatable.__is_cjson_array then
    return #container
  end
  local count, highest = 0, 0
  for key in next, container do
    count = count + 1
    if key ~= count and (type(key) ~= "number" or key < 1 or key % 1 ~= 0) then return nil end
    if key > highest then highest = key end
  end
  local ratio = options.sparse_ratio
  if ratio > 0 and highest > count * ratio and highest > options.sparse_safe then
    return not options.sparse_convert and refuse(container, "excessively sparse array") or nil
  end
  return highest > 0 and highest or nil
end

local write

local function write_array(array, length, out, used, options, depth)
  out[used] = "["
  for index = 1, length do
    used = write(rawget(array, index), out, used + 1, options, depth) + 1
    out[used] = ","
  end
  out[used] = length == 0 and "[]" or "]"
  return used
end

local function write_object(object, out, used, options, depth)
  local start = used
  out[used] = "{"
  for key, value in next, object do
    out[used + 1] = names[key] or name_text(key, options)
    used = write(value, out, used + 2, options, depth) + 1
    out[used] = ","
  end
  out[used] = used == start and "{}" or "}"
  return used
end

-- Writes pieces from `out[used]` on, and returns the index of the last.
function write(value, out, used, options, depth)
  local kind = type(value)
  if kind == "string" then
    out[used] = '"' .. escaped(value) .. '"'
  elseif kind == "number" then
    out[used] = number_text(value, options)
  elseif kind == "table" then
    if depth >= options.encode_max_depth then
      fail("Cannot serialise, excessive nesting (%d)", depth + 1)
    end
    local length = array_length(value, options)
    if length then return write_array(value, length, out, used, options, depth + 1) end
    return write_object(value, out, used, options, depth + 1)
  elseif kind == "boolean" then
    out[used] = value and "true" or "false"
  else
    out[used] = (value == nil or value == null) and "null" or refuse(value, "type not supported")
  end
  return used
end

return function(value, options)
  local out = new_buffer()
  return concat(out, "", 1, write(value, out, 1, options, 0))
end
