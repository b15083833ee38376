-- JSON text to Lua values, with cjson's error messages. Each call of a builtin costs as much as
-- a dozen instructions, so only errors and the rarer forms go through the scanner.

local modules = ...
local fail, scan, BLANK = modules.errors.fail, modules.json_scanner.scan, modules.json_scanner.BLANK
local byte, find, match, sub, min = string.byte, string.find, string.match, string.sub, math.min

local ARRAY_MARK = modules.frozen.new({ __is_cjson_array = true })
local QUOTE, SPACE, COLON, COMMA, OBJECT_END, ARRAY_END = byte('" :,}]', 1, 6)
local NONZERO_DIGIT = {}
for code = byte("1"), byte("9") do NONZERO_DIGIT[code] = true end

-- No script's code runs during a decode, so one set of these serves them all.
local text, options
-- Where the first NUL is, and the first NUL or backslash that has not been passed.
local end_at, plain_until

local function unexpected(wanted, at)
  local kind, _, start = scan(text, at, options)
  fail("Expected %s but found %s at character %d", wanted, kind, start)
end

local function find_escape(from)
  local at = find(text, "\\", from, true)
  plain_until = at and min(at, end_at) or end_at
end

-- Where the next token starts, and its first byte.
local function skip_blanks(at)
  at = match(text, "^[ \t\r\n]*()", at)
  return at, byte(text, at)
end

-- The first byte that is not blank, then a later place before the next token, and its byte.
local function punctuation(at)
  local mark, first, second = byte(text, at, at + 2)
  if BLANK[mark] then return punctuation((skip_blanks(at))) end
  if first == SPACE then return mark, at + 2, second end
  return mark, at + 1, first
end

local CONTAINERS = {}

-- The value at `at`, whose byte is `first`, and where it ends.
local function parse(at, first, depth, wanted)
  if first == QUOTE then
    local stop = find(text, '"', at + 1, true)
    if stop and stop < plain_until then return sub(text, at + 1, stop - 1), stop + 1 end
  elseif NONZERO_DIGIT[first] then
    local digits = match(text, "^(%d+)[,%]}]", at)
    if digits then return digits + 0, at + #digits end
  elseif CONTAINERS[first] then
    if depth >= options.decode_max_depth then
      fail("Found too many nested data structures (%d) at character %d", depth + 1, at)
    end
    return CONTAINERS[first](at + 1, depth + 1)
  elseif BLANK[first] then
    at, first = skip_blanks(at)
    return parse(at, first, depth)
  end
  local _, value, _, after = scan(text, at, options)
  if value == nil then unexpected(wanted or "value", at) end
  if after > plain_until then find_escape(after) end
  return value, after
end

CONTAINERS[byte("{")] = function(at, depth)
  local object, first = {}, byte(text, at)
  if BLANK[first] then at, first = skip_blanks(at) end
  if first == OBJECT_END then return object, at + 1 end
  local key, after, mark
  repeat
    if first ~= QUOTE then
      at, first = skip_blanks(at)
      if first ~= QUOTE then unexpected("object key string", at) end
    end
    key, after = parse(at, first, depth, "object key string")
    mark, at, first = punctuation(after)
    if mark ~= COLON then unexpected("colon", after) end
    object[key], after = parse(at, first, depth)
    mark, at, first = punctuation(after)
  until mark ~= COMMA
  if mark ~= OBJECT_END then unexpected("comma or object end", after) end
  return object, at
end

CONTAINERS[byte("[")] = function(at, depth)
  local array, first = {}, byte(text, at)
  if options.decode_array_with_array_mt then setmetatable(array, ARRAY_MARK) end
  if BLANK[first] then at, first = skip_blanks(at) end
  if first == ARRAY_END then return array, at + 1 end
  local count, after, mark = 0, nil, nil
  repeat
    count = count + 1
    array[count], after = parse(at, first, depth)
    mark, at, first = punctuation(after)
  until mark ~= COMMA
  if mark ~= ARRAY_END then unexpected("comma or array end", after) end
  return array, at
end

local decoder = {}

function decoder.decode(source, chosen)
  text, options, end_at = source, chosen, find(source, "\0", 1, true) or #source + 1
  if end_at <= 2 and #source >= 2 then fail("JSON parser does not support UTF-16 or UTF-32") end
  find_escape(1)
  local value, after = parse(1, byte(text, 1), 0)
  if after < end_at and scan(text, after, options) ~= "T_END" then unexpected("the end", after) end
  text = nil
  return value
end

-- A decode that fails leaves its text behind.
function decoder.forget()
  text = nil
end

return decoder
