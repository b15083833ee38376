-- Read-only tables. Stock Lua has none, so each is an empty stand-in for hidden contents.

local modules, host = ...
local fail = modules.errors.fail
local error, setmetatable = error, setmetatable

local REFUSAL = "Attempt to modify a readonly table"

local frozen = { contents = setmetatable({}, { __mode = "k" }) }

local function refuse_assignment()
  fail(REFUSAL)
end

function frozen.refuse()
  error(REFUSAL, 0)
end

-- `metatable` is what scripts see as its metatable.
function frozen.new(contents, metatable)
  local stand_in = setmetatable({}, {
    __index = contents,
    __newindex = refuse_assignment,
    __metatable = metatable or false,
  })
  frozen.contents[stand_in] = contents
  return stand_in
end

local function refuse_missing(_, name)
  fail("Script attempted to access nonexistent global variable '%s'", tostring(name))
end

-- The globals of rewritten code, which `pairs` does not show.
frozen.unlisted = setmetatable({ [host.SELECT] = select }, { __index = refuse_missing })

-- As `new`, and reading a missing name is an error.
function frozen.strict(contents)
  setmetatable(contents, { __index = frozen.unlisted })
  return frozen.new(contents, frozen.new({ __index = refuse_missing }))
end

return frozen
