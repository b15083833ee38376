-- What the node calls. Compiled code stays on this side, and is known there by number.

local modules, host = ...
local errors, control, replies = modules.errors, modules.control, modules.replies
local sandbox, libraries = modules.sandbox, modules.libraries
local globals, convert, for_functions = sandbox.globals, replies.convert, host.for_functions
local select, type, unpack = select, type, unpack

local entries = {}
local programs, last_handle = {}, 0
-- By handle: whether it is a script that does nothing with KEYS and ARGV but read their items.
local only_reads = {}
-- What the latest error was, until the node asks.
local described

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
  if problem == errors.NO_MEMORY then return { text = false, form = host.NO_ROOM } end
  local frame = errors.frame(true)
  local place = frame and frame.source .. ":" .. frame.currentline
  if control.stopped then return { text = false, form = host.STOP, place = place } end
  local form = type(problem) == "table" and replies.error_form(problem) or host.ERROR
  return { text = error_text(problem), form = form, place = place }
end

-- lupa calls each entry in protected mode, with `debug.traceback` to handle errors.
local function handle_error(problem)
  described = nil
  described = describe(problem)
  return "failed"
end

-- After an entry has failed: the text of the error, its form and its place.
function entries.failure()
  local failure = described or { text = "ERR error in error handling", form = host.ERROR }
  described = nil
  return failure.text, failure.form, failure.place
end

local function run(handle, resp3, keys, arguments)
  replies.caller_resp3, replies.script_resp3, control.stopped = resp3, false, false
  if for_functions then return convert((programs[handle](keys, arguments))) end
  globals.KEYS, globals.ARGV = keys, arguments
  return convert(programs[handle]())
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

-- Runs a compiled library and announces its functions.
function entries.register(handle)
  local registered = libraries.open()
  control.stopped = false
  programs[handle]()
  for _, entry in ipairs(registered) do
    local name, flags = entry.function_name, entry.flags or 0
    host.ask("register", keep(entry.callback), name, flags, entry.description)
  end
end

entries.end_registration = libraries.close
entries.calling_line = errors.calling_line

function entries.release(handle)
  programs[handle], only_reads[handle] = nil, nil
end

function entries.collect()
  libraries.close()
  described = nil
  shared_keys[1], shared_arguments = nil, { nil, nil, nil, nil }
  if not for_functions then globals.KEYS, globals.ARGV = false, false end
  -- Each cycle only halves Lua's stack, its buffer and its table of strings.
  repeat
    local kilobytes = collectgarbage("count")
    collectgarbage()
  until collectgarbage("count") > kilobytes - 64
end

debug, python = { traceback = handle_error }, nil

return entries
