-- Lua values to JSON text, as cjson writes it.

local modules = ...
local fail, null = modules.errors.fail, modules.items.null
local new_buffer, finish = modules.output.buffer, modules.output.finish
local find, format, gsub = string.find, string.format, string.gsub
local getmetatable, next, rawget, type = getmetatable, next, rawget, type

local SPECIAL = '[%c"\\/]'
local ESCAPES = {
  ['"'] = '\\"', ["\\"] = "\\\\", ["/"] = "\\/", ["\127"] = "\\u007f",
  ["\b"] = "\\b", ["\t"] = "\\t", ["\n"] = "\\n", ["\f"] = "\\f", ["\r"] = "\\r",
}
for code = 0, 31 do
  local character = string.char(code)
  ESCAPES[character] = ESCAPES[character] or format("\\u%04x", code)
end

local function refuse(value, reason)
  fail("Cannot serialise %s: %s", type(value), reason)
end

local function escaped(text)
  if find(text, '^[^%c"\\/]*$') then return text end
  return (gsub(text, SPECIAL, ESCAPES))
end

local names, keep_name = modules.output.name_cache()
-- Values as they are written. Small whole numbers are added as they are met.
local common = { [true] = "true", [false] = "false", [null] = "null" }
local FULL_PRECISION = 14

local function number_text(number, options)
  if number - number ~= 0 then
    local policy = options.encode_invalid_numbers or refuse(number, "must not be NaN or Inf")
    if policy == "null" then return "null" end
    if number ~= number then return "nan" end
  end
  local precision = options.encode_number_precision
  if precision ~= FULL_PRECISION then return format("%." .. precision .. "g", number) end
  if number % 1 ~= 0 or number < 1 or number >= 1e14 then return format("%.14g", number) end
  local digits = format("%d", number)
  if number < 1024 then common[number] = digits end
  return digits
end

-- A key and its colon.
local function name_text(key, options)
  local kind = type(key)
  if kind == "number" then return '"' .. number_text(key, options) .. '":' end
  if kind ~= "string" then refuse(key, "table key must be a number or string") end
  local name = '"' .. escaped(key) .. '":'
  keep_name(key, name)
  return name
end

-- The length of the array that the table stands for, or nil if it is an object.
local function array_length(container, metatable, options)
  if metatable and type(metatable) == "table" and metatable.__is_cjson_array then
    return #container
  end
  local count, highest = 0, 0
  for key in next, container do
    count = count + 1
    if key ~= count and (names[key] or type(key) ~= "number" or key < 1 or key % 1 ~= 0) then
      return nil
    end
    if key > highest then highest = key end
  end
  local ratio = options.sparse_ratio
  if ratio > 0 and highest > count * ratio and highest > options.sparse_safe then
    return not options.sparse_convert and refuse(container, "excessively sparse array") or nil
  end
  return highest > 0 and highest or nil
end

local write

local function write_array(array, length, is_plain, out, used, options, depth)
  out[used] = "["
  for index = 1, length do
    local item
    if is_plain then item = array[index] else item = rawget(array, index) end
    used = write(item, out, used + 1, options, depth) + 1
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
  local text = common[value]
  if text and options.encode_number_precision == FULL_PRECISION then
    out[used] = text
    return used
  end
  local kind = type(value)
  if kind == "string" then
    out[used], out[used + 1], out[used + 2] = '"', escaped(value), '"'
    return used + 2
  elseif kind == "number" then
    out[used] = number_text(value, options)
  elseif kind == "table" then
    if depth >= options.encode_max_depth then
      fail("Cannot serialise, excessive nesting (%d)", depth + 1)
    end
    local metatable = getmetatable(value)
    local length = array_length(value, metatable, options)
    if not length then return write_object(value, out, used, options, depth + 1) end
    return write_array(value, length, metatable == nil, out, used, options, depth + 1)
  else
    out[used] = text or value == nil and "null" or refuse(value, "type not supported")
  end
  return used
end

return function(value, options)
  local out = new_buffer()
  return finish(out, write(value, out, 1, options, 0))
end
