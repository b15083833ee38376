-- The node, as the other modules see it. `ask` takes only strings, numbers and booleans.

local modules, host = ...
local service = host.service

local function answered(succeeded, ...)
  if not succeeded then error(modules.errors.NO_MEMORY, 0) end
  return ...
end

function host.ask(...)
  return answered(service(...))
end
