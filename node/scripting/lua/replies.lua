-- What a script returns, as a reply.

local _, host = ...
local format, gsub, match, concat = string.format, string.gsub, string.match, table.concat
local getmetatable, next, rawget, type, unpack = getmetatable, next, rawget, type, unpack

local ENCODED, ERROR, COUNTED_ERROR, LIST = host.ENCODED, host.ERROR, host.COUNTED_ERROR, host.LIST
local FINAL_CALL = host.FINAL_CALL
local DEEPEST, LONGEST_LIST = 2000, 2000

-- Which of the caller and the script speak RESP3.
local replies = { caller_resp3 = false, script_resp3 = false }

-- A script that returns this, a line and a command leaves it to the node to run that command.
local function final_call_mark() end
replies.FINAL_CALL = final_call_mark

-- Formatting a number costs more than all the rest, so the short lines are kept.
local function lines(mark)
  return setmetatable({}, {
    __index = function(kept, number)
      local line = format("%s%d\r\n", mark, number)
      if number >= 0 and number < 1024 and number % 1 == 0 then kept[number] = line end
      return line
    end,
  })
end
local INTEGER, BULK, ARRAY, MAP, SET = lines(":"), lines("$"), lines("*"), lines("%"), lines("~")

local function bulk(text)
  return BULK[#text] .. text .. "\r\n"
end

local function one_line(text)
  return (gsub(text, "[\r\n]", " "))
end

local function before_nul(text)
  return match(text, "^%Z*")
end

local function field(container, name, kind)
  local value = rawget(container, name)
  return type(value) == kind and value
end

local function scalar(value)
  if value == nil or type(value) ~= "boolean" or not (value or replies.script_resp3) then
    return replies.caller_resp3 and "_\r\n" or "$-1\r\n"
  end
  if replies.script_resp3 and replies.caller_resp3 then return value and "#t\r\n" or "#f\r\n" end
  return value and ":1\r\n" or ":0\r\n"
end

local function verbatim(description)
  local kind, text = field(description, "format", "string"), field(description, "string", "string")
  if not (kind and text) then return nil end
  if not replies.caller_resp3 then return bulk(text) end
  return format("=%d\r\n%-3.3s:", #text + 4, kind) .. text .. "\r\n"
end

-- The reply for a table that stands for one value.
local function tagged(container)
  local value = field(container, "err", "string")
  if value then return "-" .. one_line(before_nul(value)) .. "\r\n" end
  value = field(container, "ok", "string")
  if value == "OK" then return "+OK\r\n" end
  if value then return "+" .. one_line(before_nul(value)) .. "\r\n" end
  value = field(container, "double", "number")
  if value then
    local digits = host.ask("format_double", format("%.17g", value))
    return replies.caller_resp3 and "," .. digits .. "\r\n" or bulk(digits)
  end
  value = field(container, "big_number", "string")
  if value then
    return replies.caller_resp3 and "(" .. one_line(value) .. "\r\n" or bulk(one_line(value))
  end
  value = field(container, "verbatim_string", "table")
  return value and verbatim(value)
end

local write

local function write_entries(entries, with_values, out, header, depth)
  local used, count = header, 0
  for key, value in next, entries do
    used, count = write(key, out, used, depth), count + 1
    if with_values then used = write(value, out, used, depth) end
  end
  if replies.caller_resp3 then
    out[header] = (with_values and MAP or SET)[count]
  else
    out[header] = ARRAY[with_values and 2 * count or count]
  end
  return used
end

-- Whether it may stand for something other than the list of its items.
local function may_be_tagged(container)
  return getmetatable(container) ~= nil or container.err or container.ok or container.double
    or container.big_number or container.verbatim_string or container.map or container.set
end

local function write_table(container, out, header, depth)
  out[header] = ""
  local plain = not may_be_tagged(container)
  if not plain then
    out[header] = tagged(container) or ""
    if out[header] ~= "" then return header end
    local map = field(container, "map", "table")
    local entries = map or field(container, "set", "table")
    if entries then return write_entries(entries, map, out, header, depth) end
  end
  local used, count = header, 0
  while true do
    local item
    if plain then item = container[count + 1] else item = rawget(container, count + 1) end
    if item == nil then break end
    used, count = write(item, out, used, depth), count + 1
  end
  out[header] = ARRAY[count]
  return used
end

-- Appends to `out`, which holds `used` pieces, and returns how many it then holds.
function write(value, out, used, depth)
  local kind = type(value)
  if kind == "string" then
    out[used + 1], out[used + 2], out[used + 3] = BULK[#value], value, "\r\n"
    return used + 3
  elseif kind == "number" then
    out[used + 1] = INTEGER[value]
  elseif kind ~= "table" then
    out[used + 1] = scalar(value)
  elseif depth < DEEPEST then
    return write_table(value, out, used + 1, depth + 1)
  else
    out[used + 1] = "-ERR reached lua stack limit\r\n"
  end
  return used + 1
end

-- The form of an error table's text: a command's own error is in the statistics already.
function replies.error_form(problem)
  return rawget(problem, "ignore_error_stats_update") == true and COUNTED_ERROR or ERROR
end

-- The length of a list that holds only strings and whole numbers, and is not long.
local function flat_length(list)
  for index = 1, LONGEST_LIST do
    local item = list[index]
    if item == nil then return index - 1 end
    local kind = type(item)
    if kind ~= "string" and not (kind == "number" and item % 1 == 0 and item < 2 ^ 53
      and item > -2 ^ 53) then
      return nil
    end
  end
end

-- A string or a whole number as it is; a flat list of them, or a final call, after its form; and
-- anything else as text, with the form of that text.
function replies.convert(value, line, ...)
  if value == final_call_mark then return line, FINAL_CALL, ... end
  if value == 0 or value == 1 then return value end
  local kind = type(value)
  if kind == "string" then return value end
  if kind == "number" then
    if value % 1 == 0 and value < 2 ^ 53 and value > -2 ^ 53 then return value end
    return INTEGER[value], ENCODED
  end
  if kind ~= "table" then return scalar(value), ENCODED end
  if may_be_tagged(value) then
    local problem = rawget(value, "err")
    if problem and type(problem) == "string" then return problem, replies.error_form(value) end
  else
    local length = flat_length(value)
    if length then return false, LIST, unpack(value, 1, length) end
  end
  local out = { "", nil, nil, nil }
  return concat(out, "", 1, write_table(value, out, 1, 1)), ENCODED
end

return replies
