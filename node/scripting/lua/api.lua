-- The `redis` table.

local modules, host = ...
local control, replies = modules.control, modules.replies
local ask, execute, coded = host.ask, host.execute, modules.items.coded
local LIST, ITEMS, OK, STATUS = host.LIST, host.ITEMS, host.OK, host.STATUS
local ERROR, COUNTED_ERROR, STOP = host.ERROR, host.COUNTED_ERROR, host.STOP
local MOST_AT_ONCE, FINAL_CALL = host.MOST_AT_ONCE, replies.FINAL_CALL
local error, select, type = error, select, type

local IS_TEXT = { string = true, number = true }

local function problem(text)
  return { err = "ERR " .. text }
end

local function raise(text)
  error(problem(text))
end

-- An error table, unless the arguments can be a command's.
local function check_command(words, count)
  if count == 0 then
    return problem("Please specify at least one argument for this redis lib call")
  end
  for index = 1, count do
    if not IS_TEXT[type(words[index])] then
      return problem("Lua redis lib command arguments must be strings or integers")
    end
  end
end

local function execute_long(words, count)
  for first = 1, count, MOST_AT_ONCE do
    ask("stage", first, unpack(words, first, math.min(first + MOST_AT_ONCE - 1, count)))
  end
  return execute()
end

local function caller(on_error)
  local function result(value, form, ...)
    if not form then return value end
    if form == LIST then return { ... } end
    if form == OK then return { ok = "OK" } end
    if form == ITEMS then return (coded(value or { ... }, 2)) end
    if form == STATUS then return { ok = value } end
    if form == ERROR then return on_error({ err = value }) end
    if form == COUNTED_ERROR then
      return on_error({ err = value, ignore_error_stats_update = true })
    end
    if form == STOP then control.stop() end
    error(modules.errors.NO_MEMORY, 0)
  end

  return function(...)
    local count = select("#", ...)
    if count > 0 and count <= MOST_AT_ONCE then return result(execute(...)) end
    local words = { ... }
    local refusal = check_command(words, count)
    if refusal then return on_error(refusal) end
    return result(execute_long(words, count))
  end
end

local function sole_string(...)
  return select("#", ...) == 1 and type((...)) == "string" and ...
end

local function sole_number(name, ...)
  if select("#", ...) ~= 1 then raise("redis." .. name .. "() requires one argument.") end
  return math.floor(tonumber(... or 0) or 0)
end

-- What a library may use while it loads.
local basics = { LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3 }
basics.REDIS_VERSION, basics.REDIS_VERSION_NUM = "8.8.0", 0x080800

function basics.log(...)
  local count, words = select("#", ...), { ... }
  if count < 2 then raise("redis.log() requires two arguments or more.") end
  local level = tonumber(words[1] or false) or raise("First argument must be a number (log level).")
  if not (level > -1 and level < 4) then raise("Invalid log level.") end
  local texts = {}
  for index = 2, count do
    if IS_TEXT[type(words[index])] then texts[#texts + 1] = words[index] end
  end
  ask("log", level, table.concat(texts, " "))
end

local redis = { REPL_NONE = 0, REPL_AOF = 1, REPL_SLAVE = 2, REPL_REPLICA = 2, REPL_ALL = 3 }
for name, value in pairs(basics) do redis[name] = value end

redis.call = caller(error)
redis.pcall = caller(function(failure) return failure end)

-- By line: what a script calls where it has `return redis.call(...)`. See bytecode.py.
local final_calls = setmetatable({}, {
  __mode = "v",
  __index = function(made, line)
    line = line + 0
    local function final_call(...)
      local count = select("#", ...)
      if count == 0 or count > MOST_AT_ONCE or replies.script_resp3 then return redis.call(...) end
      return FINAL_CALL, line, ...
    end
    made[line] = final_call
    return final_call
  end,
})
modules.frozen.unlisted[host.FINAL_CALLS] = modules.frozen.new(final_calls)

function redis.error_reply(...)
  local text = sole_string(...)
  if not text then return problem("wrong number or type of arguments") end
  local line = text:match("^%-?(%Z*)")
  local code, message = line:match("^([^ ]*) (.*)")
  message = (message or line):match("^[\r\n]*(.*)"):reverse():match("^[\r\n]*(.*)"):reverse()
  return { err = (code or "ERR") .. " " .. message }
end

function redis.status_reply(...)
  local text = sole_string(...)
  return text and { ok = text } or problem("wrong number or type of arguments")
end

function redis.sha1hex(...)
  if select("#", ...) ~= 1 then raise("wrong number of arguments") end
  return ask("sha1", IS_TEXT[type((...))] and (...) .. "" or "")
end

function redis.setresp(...)
  local version = sole_number("setresp", ...)
  if version ~= 2 and version ~= 3 then raise("RESP version must be 2 or 3.") end
  replies.script_resp3 = version == 3
  ask("set_protocol", version)
end

-- Every write is logged and replicated whatever the script asks: a copy that differs loses data.
function redis.set_repl(...)
  local targets = sole_number("set_repl", ...)
  if targets < redis.REPL_NONE or targets > redis.REPL_ALL then
    raise("Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.")
  end
end

function redis.acl_check_cmd(...)
  local refusal = check_command({ ... }, select("#", ...))
  if refusal then error(refusal) end
  local permitted, reason = ask("permits", ...)
  if reason then raise(reason) end
  return permitted
end

if not host.for_functions then
  function redis.replicate_commands() return true end
  function redis.breakpoint() return false end
  function redis.debug() end
end

local globals = modules.sandbox.globals
globals.redis = modules.frozen.new(redis)
globals.server = globals.redis

return { basics = basics, raise = raise }
