-- Builds values from the flat lists of items that the node hands over. See values.py.

local modules, host = ...
local FALSE, JSON_NULL, MAP = host.FALSE, host.JSON_NULL, host.MAP
local ITEMS, NO_ROOM = host.ITEMS, host.NO_ROOM
local setmetatable = setmetatable

local null = newproxy(true)
getmetatable(null).__tostring = function() return "userdata: (nil)" end
getmetatable(null).__metatable = false

-- The value whose code is at `at`, and where the next item is. Tables grow entry by entry, as they
-- do in Redis: the order of their keys, and their length if they have gaps, depend on that.
local function coded(items, at, list_metatable)
  local code = items[at]
  at = at + 1
  if code >= 0 then
    local list = {}
    for index = 1, code do
      local value = items[at]
      at = at + 1
      if not value then value, at = coded(items, at, list_metatable) end
      list[index] = value
    end
    if list_metatable then setmetatable(list, list_metatable) end
    return list, at
  elseif code <= MAP then
    local map = {}
    for _ = 1, MAP - code do
      local key = items[at]
      at = at + 1
      if not key then key, at = coded(items, at, list_metatable) end
      local value = items[at]
      at = at + 1
      if not value then value, at = coded(items, at, list_metatable) end
      map[key] = value
    end
    return map, at
  elseif code == FALSE then
    return false, at
  end
  return code == JSON_NULL and null or nil, at
end

-- The items in a decoder's answer, or nil and its complaint.
local function decoded(value, form, ...)
  if form == ITEMS then return value or { ... } end
  if form == NO_ROOM then error(modules.errors.NO_MEMORY, 0) end
  return nil, value
end

return { coded = coded, decoded = decoded, null = null }
