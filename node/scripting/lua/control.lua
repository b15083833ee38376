-- Stopping a script. Whatever can catch an error raises a stop again, so no script can ignore it.

local modules, host = ...
local relocate, should_stop = modules.errors.relocate, host.should_stop
local create, resume, sethook = coroutine.create, coroutine.resume, debug.sethook
local error, pcall, type, xpcall = error, pcall, type, xpcall

local INSTRUCTIONS_PER_CHECK = 20000

-- `stopped` is true once the script has been told to stop.
local control = { stopped = false }

function control.stop()
  control.stopped = true
  error("stopped")
end

local function check()
  if should_stop() then control.stop() end
end

sethook(check, "", INSTRUCTIONS_PER_CHECK)

local function outcome(succeeded, ...)
  if control.stopped then control.stop() end
  if succeeded then return succeeded, ... end
  return succeeded, relocate((...))
end

-- Scripts written for Redis 6 expect pcall to give the text of a command's error.
local function with_error_text(succeeded, ...)
  if succeeded then return succeeded, ... end
  local problem = ...
  local text = type(problem) == "table" and problem.err
  if type(text) == "string" or type(text) == "number" then problem = text end
  return outcome(false, problem)
end

function control.pcall(...)
  return with_error_text(pcall(...))
end

function control.xpcall(body, handler)
  -- A handler for an error that the hook raised would run with the hook off.
  return outcome(xpcall(body, function(problem)
    if control.stopped then return problem end
    return handler(relocate(problem))
  end))
end

function control.create(body)
  -- Each coroutine counts its own instructions, so a stream of short ones would never be checked.
  check()
  local thread = create(body)
  sethook(thread, check, "", INSTRUCTIONS_PER_CHECK)
  return thread
end

function control.resume(...)
  return outcome(resume(...))
end

local function results_or_raise(succeeded, ...)
  if succeeded then return ... end
  local problem = ...
  if type(problem) == "string" then modules.errors.fail("%s", problem) end
  error(problem)
end

function control.wrap(body)
  local thread = control.create(body)
  return function(...)
    return results_or_raise(outcome(resume(thread, ...)))
  end
end

return control
