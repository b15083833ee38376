-- All that a script can reach. Nothing here leads to Python, a file, a process or bytecode.

local modules, host = ...
local errors, frozen, control = modules.errors, modules.frozen, modules.control
local hidden = frozen.contents
local gsub, insert = string.gsub, table.insert
local next, pairs, rawget, rawset, setmetatable = next, pairs, rawget, rawset, setmetatable
local tonumber, type, unpack = tonumber, type, unpack

-- Lua's matcher recurses in C for each of these in a pattern, and has no limit of its own.
local RECURSIVE_ITEMS, MOST_RECURSIVE_ITEMS = "[?*+%-()]", 5000
local MOST_RESULTS = 8000

local function copy(source, replacements)
  local result = {}
  for name, value in pairs(source) do result[name] = value end
  for name, value in pairs(replacements) do result[name] = value end
  return result
end

local function check_pattern(pattern)
  if type(pattern) == "string" and #pattern > MOST_RECURSIVE_ITEMS then
    local _, items = gsub(pattern, RECURSIVE_ITEMS, "")
    if items > MOST_RECURSIVE_ITEMS then errors.fail("pattern too complex") end
  end
end

-- An error names a builtin by the variable that held it, so each of these needs its own.
local find, match, gmatch = string.find, string.match, string.gmatch
local strings = copy(string, {
  find = function(...)
    local _, pattern, _, plain = ...
    if not plain then check_pattern(pattern) end
    return find(...)
  end,
  match = function(...)
    local _, pattern = ...
    check_pattern(pattern)
    return match(...)
  end,
  gmatch = function(...)
    local _, pattern = ...
    check_pattern(pattern)
    return gmatch(...)
  end,
  gsub = function(...)
    local _, pattern = ...
    check_pattern(pattern)
    return gsub(...)
  end,
})
strings.gfind = strings.gmatch

local globals = { _VERSION = _VERSION, pcall = control.pcall, xpcall = control.xpcall }
for _, name in ipairs({
  "assert", "collectgarbage", "error", "gcinfo", "getmetatable", "ipairs", "rawequal", "select",
  "tonumber", "tostring", "type",
}) do
  globals[name] = _G[name]
end

for name, library in pairs({
  string = strings,
  table = copy(table, {
    insert = function(...)
      if hidden[...] then frozen.refuse() end
      insert(...)
    end,
  }),
  math = copy(math, modules.random),
  coroutine = copy(coroutine, {
    create = control.create,
    resume = control.resume,
    wrap = control.wrap,
  }),
  os = { clock = os.clock },
  bit = modules.bit,
  cjson = modules.cjson,
  cmsgpack = modules.cmsgpack,
  struct = modules.struct,
}) do
  globals[name] = frozen.new(library)
end

getmetatable("").__index = strings
getmetatable("").__metatable = frozen.new({ __index = globals.string })

local environment = frozen.strict(globals)
globals._G = environment

function globals.rawset(...)
  if hidden[...] then frozen.refuse() end
  return rawset(...)
end

function globals.setmetatable(...)
  if hidden[...] then frozen.refuse() end
  return setmetatable(...)
end

function globals.rawget(container, key)
  return rawget(hidden[container] or container, key)
end

function globals.next(container, key)
  return next(hidden[container] or container, key)
end

function globals.pairs(...)
  if hidden[...] then return globals.next, ..., nil end
  return pairs(...)
end

-- Lua's own check of the range overflows.
function globals.unpack(...)
  local _, first, last = ...
  if first or last then
    first, last = tonumber(first or 1) or 1, tonumber(last or 0) or 0
    if not (first >= -2 ^ 31 and first < 2 ^ 31 and last >= -2 ^ 31 and last < 2 ^ 31)
      or last - first > MOST_RESULTS then
      errors.fail("too many results to unpack")
    end
  end
  return unpack(...)
end

local sandbox = { globals = globals, environment = environment }

-- Source text as a function inside the sandbox, or nil and a message; and then whether the
-- function does nothing with KEYS and ARGV but read their items.
function sandbox.compile(source, name)
  -- After a space, the signature of bytecode is only a syntax error.
  local chunk, problem = loadstring(find(source, "^\27") and " " .. source or source, name)
  if not chunk then return nil, problem end
  local code, verdict = host.ask("revise", string.dump(chunk))
  if not code then return nil, verdict end
  chunk, problem = loadstring(code)
  return chunk and setfenv(chunk, environment), problem, verdict
end

local function load_text(source, name)
  local chunk, problem = sandbox.compile(source, name)
  return chunk, problem
end

function globals.loadstring(...)
  local source = errors.string(1, "loadstring", ...)
  return load_text(source, select(2, ...) or source)
end

-- The parser is not safe from a reader that collects garbage, so all is read first.
function globals.load(reader, name)
  local pieces = {}
  repeat
    local succeeded, piece = control.pcall(reader)
    if not succeeded then return nil, piece end
    if piece ~= nil and type(piece) ~= "string" then
      return nil, "reader function must return a string"
    end
    pieces[#pieces + 1] = piece
  until piece == nil or piece == ""
  return load_text(table.concat(pieces), name or "=(load)")
end

return sandbox
