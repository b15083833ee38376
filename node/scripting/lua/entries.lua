-- What the node calls. Compiled code stays on this side, and is known there by number.

local modules, host = ...
local errors, control, replies = modules.errors, modules.control, modules.replies
local sandbox, libraries = modules.sandbox, modules.libraries
local globals, convert, for_functions = sandbox.globals, replies.convert, host.for_functions
local select, type, unpack, xpcall = select, type, unpack, xpcall

local entries = {}
local programs, last_handle = {}, 0
-- By handle: whether it is a script that does nothing with KEYS and ARGV but read their items.
local only_reads = {}
local program, keys, arguments

local function keep(compiled)
  last_handle = last_handle + 1
  programs[last_handle] = compiled
  return last_handle
end

local function error_text(problem)
  if type(problem) ~= "table" then return "ERR " .. tostring(errors.relocate(problem)) end
  local text = rawget(problem, "err")
  return (type(text) == "string" or type(text) == "number") and text .. "" or "ERR unknown error"
end

local function describe(problem)
  if problem == errors.NO_MEMORY then return problem end
  local frame = errors.frame(true)
  local place = frame and frame.source .. ":" .. frame.currentline
  if control.stopped then return { text = false, form = host.STOP, place = place } end
  local form = type(problem) == "table" and replies.error_form(problem) or host.ERROR
  return { text = error_text(problem), form = form, place = place }
end

-- No handler runs when memory is exhausted, or when the handler itself keeps failing.
local function failure(described)
  if type(described) == "table" then return described.text, described.form, described.place end
  if described == errors.NO_MEMORY then return false, host.NO_ROOM end
  return "ERR error in error handling", host.ERROR
end

local function run_program()
  control.running = true
  if for_functions then return convert((program(keys, arguments))) end
  return convert(program())
end

local function outcome(succeeded, ...)
  control.running = false
  if succeeded then return ... end
  return failure((...))
end

local function run(handle, resp3, key_list, argument_list)
  program, keys, arguments = programs[handle], key_list, argument_list
  if not for_functions then globals.KEYS, globals.ARGV = key_list, argument_list end
  replies.caller_resp3, replies.script_resp3, control.stopped = resp3, false, false
  return outcome(xpcall(run_program, describe))
end

entries.run_with_tables = run

-- The keys and then the other arguments follow `key_count`.
function entries.run(handle, resp3, key_count, ...)
  if key_count == 0 then return run(handle, resp3, {}, { ... }) end
  if key_count == 1 then return run(handle, resp3, { (...) }, { select(2, ...) }) end
  return run(handle, resp3, { unpack({ ... }, 1, key_count) }, { select(key_count + 1, ...) })
end

local shared_keys, shared_arguments = { nil }, { nil, nil, nil, nil }

-- One key and up to four other arguments. New tables would be most of a short script's garbage.
function entries.run_short(handle, resp3, key, a, b, c, d)
  if not only_reads[handle] then
    if a == nil then return run(handle, resp3, { key }, {}) end
    return run(handle, resp3, { key }, d and { a, b, c, d } or c and { a, b, c } or b and { a, b }
      or { a })
  end
  local rest = shared_arguments
  shared_keys[1], rest[1], rest[2], rest[3], rest[4] = key, a, b, c, d
  return run(handle, resp3, shared_keys, rest)
end

-- Returns a handle, or a message.
function entries.compile(source)
  local name = for_functions and "@user_function" or "@user_script"
  local compiled, problem, is_reader = sandbox.compile(source, name)
  if not compiled then return problem end
  local handle = keep(compiled)
  only_reads[handle] = is_reader
  return handle
end

-- Runs a compiled library and announces its functions. Returns what `run` would if it fails.
function entries.register(handle)
  local registered = libraries.open()
  control.stopped = false
  local succeeded, described = xpcall(function()
    control.running = true
    programs[handle]()
    control.running = false
  end, describe)
  control.running = false
  libraries.close()
  if not succeeded then return failure(described) end
  for _, entry in ipairs(registered) do
    local name, flags = entry.function_name, entry.flags or 0
    host.ask("register", keep(entry.callback), name, flags, entry.description)
  end
end

entries.calling_line = errors.calling_line

function entries.release(handle)
  programs[handle], only_reads[handle] = nil, nil
end

function entries.collect()
  control.running = false
  libraries.close()
  program, keys, arguments = nil, nil, nil
  shared_keys[1], shared_arguments = nil, { nil, nil, nil, nil }
  if not for_functions then globals.KEYS, globals.ARGV = false, false end
  -- Each cycle only halves Lua's stack, its buffer and its table of strings.
  repeat
    local kilobytes = collectgarbage("count")
    collectgarbage()
  until collectgarbage("count") > kilobytes - 64
end

-- lupa would otherwise look up and install a traceback handler at every call.
debug, python = nil, nil

return entries
