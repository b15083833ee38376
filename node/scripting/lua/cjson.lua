-- The `cjson` library: an encoder and a decoder with their settings.

local modules, host = ...
local errors, encode, decode = modules.errors, modules.json_encoder, host.decode_json
local coded, decoded, null = modules.items.coded, modules.items.decoded, modules.items.null
local select, type = select, type

local LARGEST = 2 ^ 31 - 1
local ARRAY_MARK = modules.frozen.new({ __is_cjson_array = true })

-- The readers take an argument's index, the function's name and its arguments.
local function between(lowest, highest)
  return function(index, name, ...)
    local number = errors.integer(index, name, ...)
    if not (number >= lowest and number <= highest) then
      errors.bad_argument(1, name, ("expected integer between %d and %d"):format(lowest, highest))
    end
    return number
  end
end

local function switch(third_choice)
  return function(index, name, ...)
    local choice = select(index, ...)
    if type(choice) == "boolean" then return choice end
    choice = errors.string(index, name, ...)
    if choice == "on" or choice == "off" then return choice == "on" end
    return choice == third_choice and choice
      or errors.bad_argument(index, name, "invalid option '" .. choice .. "'")
  end
end

-- By function: for each argument, the option that it sets, its default and its reader.
local SETTERS = {
  encode_sparse_array = {
    { "sparse_convert", false, switch() },
    { "sparse_ratio", 2, between(0, LARGEST) },
    { "sparse_safe", 10, between(0, LARGEST) },
  },
}
for _, option in ipairs({
  { "encode_max_depth", 1000, between(1, LARGEST) },
  { "decode_max_depth", 1000, between(1, LARGEST) },
  { "encode_number_precision", 14, between(1, 14) },
  { "encode_keep_buffer", true, switch() },
  { "encode_invalid_numbers", false, switch("null") },
  { "decode_invalid_numbers", true, switch() },
  { "decode_array_with_array_mt", false, switch() },
}) do
  SETTERS[option[1]] = { option }
end

local function setter(name, parameters, options)
  for _, parameter in ipairs(parameters) do
    options[parameter[1]] = parameter[2]
  end
  return function(...)
    if select("#", ...) > #parameters then
      errors.bad_argument(#parameters + 1, name, "found too many arguments")
    end
    local values = {}
    for index, parameter in ipairs(parameters) do
      if select(index, ...) ~= nil then options[parameter[1]] = parameter[3](index, name, ...) end
      values[index] = options[parameter[1]]
    end
    return unpack(values)
  end
end

local function new()
  local cjson, options = { new = new, null = null, _NAME = "cjson", _VERSION = "2.1.0" }, {}
  for name, parameters in pairs(SETTERS) do
    cjson[name] = setter(name, parameters, options)
  end

  function cjson.encode(...)
    if select("#", ...) ~= 1 then errors.bad_argument(1, "encode", "expected 1 argument") end
    return encode(..., options)
  end

  function cjson.decode(...)
    if select("#", ...) ~= 1 then errors.bad_argument(1, "decode", "expected 1 argument") end
    local text = type(...) == "string" and ... or errors.string(1, "decode", ...)
    local items, problem =
      decoded(decode(text, options.decode_max_depth, options.decode_invalid_numbers))
    if not items then errors.fail("%s", problem) end
    return items[1] or (coded(items, 2, options.decode_array_with_array_mt and ARRAY_MARK))
  end

  return cjson
end

return new()
