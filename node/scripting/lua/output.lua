-- What the encoders share. A call of a builtin costs as much as a dozen instructions, and a new
-- string or a growing table several times that, so they keep what they can use again.

local concat = table.concat

local MOST_KEPT_BYTES, MOST_NAMES, LONGEST_NAME = 1024, 500, 40

local output = {}
local spare

-- A table for pieces of output. It may hold those of earlier output.
function output.buffer()
  local buffer = spare or {}
  spare = nil
  return buffer
end

-- The first `used` pieces as one string. The buffer must not be used again.
function output.finish(buffer, used)
  local text = concat(buffer, "", 1, used)
  if #text <= MOST_KEPT_BYTES then spare = buffer end
  return text
end

-- Maps use the same few names over and over. Returns a table of names as they are written, and a
-- function that adds to it.
function output.name_cache()
  local written, count = {}, 0
  return written, function(name, text)
    if #name > LONGEST_NAME then return end
    if count == MOST_NAMES then
      for old in pairs(written) do written[old] = nil end
      count = 0
    end
    written[name], count = text, count + 1
  end
end

return output
