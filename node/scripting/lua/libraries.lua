-- What a function library sees while it loads: `redis.register_function`, and little else.

local modules, host = ...
local frozen, raise = modules.frozen, modules.api.raise
local environment = modules.sandbox.environment

local libraries = {}
-- The functions of the library that is loading, in order and by name.
local registered

local function as_text(value, message)
  local kind = type(value)
  return (kind == "string" or kind == "number") and value .. "" or raise(message)
end

local function argument_text(value, name)
  return as_text(value, name .. " argument given to redis.register_function must be a string")
end

local READERS = { function_name = argument_text, description = argument_text }

function READERS.callback(value)
  return type(value) == "function" and value
    or raise("callback argument given to redis.register_function must be a function")
end

function READERS.flags(names)
  if type(names) ~= "table" then
    raise("flags argument to redis.register_function must be a table representing function flags")
  end
  local flags = 0
  for _, name in ipairs(names) do
    local flag = type(name) == "string" and host.flags[name:lower()]
    flags = modules.bit.bor(flags, flag or raise("unknown flag given"))
  end
  return flags
end

local function read_named(arguments)
  if type(arguments) ~= "table" then
    raise("calling redis.register_function with a single argument is only applicable to Lua table "
      .. "(representing named arguments).")
  end
  local entry = {}
  for key, value in pairs(arguments) do
    local name = as_text(key, "named argument key given to redis.register_function is not a string")
    name = name:lower()
    local read = READERS[name] or raise("unknown argument given to redis.register_function")
    entry[name] = read(value, name)
  end
  if not entry.function_name then
    raise("redis.register_function must get a function name argument")
  end
  if not entry.callback then raise("redis.register_function must get a callback argument") end
  return entry
end

local function read_positional(name, callback)
  name = as_text(name, "first argument to redis.register_function must be a string")
  if type(callback) ~= "function" then
    raise("second argument to redis.register_function must be a function")
  end
  return { function_name = name, callback = callback }
end

local function register_function(...)
  if not registered then
    raise("redis.register_function can only be called on FUNCTION LOAD command")
  end
  local read = ({ read_named, read_positional })[select("#", ...)]
    or raise("wrong number of arguments to redis.register_function")
  local entry = read(...)
  if not entry.function_name:find("^[%w_]+$") then raise(host.BAD_NAME) end
  if registered[entry.function_name] then raise("Function already exists in the library") end
  registered[entry.function_name], registered[#registered + 1] = entry, entry
end

local redis = { register_function = register_function }
for name, value in pairs(modules.api.basics) do redis[name] = value end
redis = frozen.strict(redis)
local while_loading = frozen.strict({ redis = redis, server = redis })

local metatable = debug.getmetatable(environment)

-- Returns the list that the library's functions will be added to.
function libraries.open()
  registered, metatable.__index = {}, while_loading
  return registered
end

function libraries.close()
  registered, metatable.__index = nil, modules.sandbox.globals
end

return libraries
