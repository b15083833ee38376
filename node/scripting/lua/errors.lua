-- Errors that read as if the libraries were built into Lua: they name the script's line, not ours.

local getinfo, format, match = debug.getinfo, string.format, string.match
local resume = coroutine.resume
local error, select, tonumber, type = error, select, tonumber, type

local OURS = getinfo(1, "S").source
local OUR_POSITION = "^" .. getinfo(1, "S").short_src .. ":%d+: (.*)"
-- Every tail call counts as a level, so a stack can seem endless.
local DEEPEST_LEVEL = 5000

local errors = { NO_MEMORY = "not enough memory" }

-- The innermost frame that is not ours.
function errors.frame(skips_builtins)
  for level = 2, DEEPEST_LEVEL do
    local frame = getinfo(level, "Sl")
    if not frame then return nil end
    local skipped = frame.what == "tail" or (skips_builtins and frame.what == "C")
    if frame.source ~= OURS and not skipped then return frame end
  end
end

-- From inside a call to the node: the line that made it, or -1 if a builtin or a tail call did.
-- This runs on the main thread, which shows nothing of a coroutine's stack.
function errors.calling_line()
  local innermost = getinfo(2, "f")
  if not innermost or innermost.func == resume then return -1 end
  for level = 3, DEEPEST_LEVEL do
    local frame = getinfo(level, "Sl")
    if not frame or frame.source ~= OURS then return frame and frame.currentline end
  end
end

local function position(frame)
  if not frame or frame.currentline <= 0 then return "" end
  return frame.short_src .. ":" .. frame.currentline .. ": "
end

-- An error in a builtin that we call for a script would name our line, not the script's.
function errors.relocate(problem)
  local message = type(problem) == "string" and match(problem, OUR_POSITION)
  return message and position(errors.frame(true)) .. message or problem
end

function errors.fail(template, ...)
  error(position(errors.frame(false)) .. format(template, ...), 0)
end

function errors.bad_argument(index, name, reason)
  errors.fail("bad argument #%d to '%s' (%s)", index, name, reason)
end

local function wrong_type(expected, index, name, ...)
  local found = select("#", ...) < index and "no value" or type((select(index, ...)))
  errors.bad_argument(index, name, expected .. " expected, got " .. found)
end

-- These three return argument `index` of the function `name`, whose arguments follow.
function errors.number(index, name, ...)
  return tonumber((select(index, ...)) or false) or wrong_type("number", index, name, ...)
end

function errors.integer(index, name, ...)
  local number = errors.number(index, name, ...)
  return number < 0 and number + -number % 1 or number - number % 1
end

function errors.string(index, name, ...)
  local value = select(index, ...)
  if type(value) == "string" then return value end
  return type(value) == "number" and value .. "" or wrong_type("string", index, name, ...)
end

return errors
