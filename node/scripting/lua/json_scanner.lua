-- The tokens of JSON text, with cjson's leniency and its names for them.

local byte, char, find, match, sub = string.byte, string.char, string.find, string.match, string.sub
local concat, floor, tonumber = table.concat, math.floor, tonumber

local null = newproxy(true)
getmetatable(null).__tostring = function() return "userdata: (nil)" end
getmetatable(null).__metatable = false

local PUNCTUATION = {
  [byte("{")] = "T_OBJ_BEGIN",
  [byte("}")] = "T_OBJ_END",
  [byte("[")] = "T_ARR_BEGIN",
  [byte("]")] = "T_ARR_END",
  [byte(":")] = "T_COLON",
  [byte(",")] = "T_COMMA",
  [0] = "T_END",
}
local BLANK = { [9] = true, [10] = true, [13] = true, [32] = true }
local WORDS = {
  [byte("t")] = { "true", "T_BOOLEAN", true },
  [byte("f")] = { "false", "T_BOOLEAN", false },
  [byte("n")] = { "null", "T_NULL", null },
}
local ESCAPES = {
  ['"'] = '"', ["\\"] = "\\", ["/"] = "/", b = "\b", t = "\t", n = "\n", f = "\f", r = "\r",
}
local QUOTE, BACKSLASH, MINUS, ZERO, NINE = byte('"\\-09', 1, 5)

-- The scanners return a token's kind, its value, where it starts and where the next may. The kind
-- of a bad token is its error message.

local function utf8(point)
  if point < 0x80 then return char(point) end
  local tail, room = "", 0x40
  repeat
    tail, point, room = char(0x80 + point % 0x40) .. tail, floor(point / 0x40), room / 2
  until point < room
  return char(0x100 - 2 * room + point) .. tail
end

local function code_unit(text, at)
  local digits = match(text, "^\\u(%x%x%x%x)", at)
  return digits and tonumber(digits, 16)
end

local function unicode_escape(text, at)
  local unit = code_unit(text, at)
  if not unit then return nil end
  if unit < 0xD800 or unit > 0xDFFF then return utf8(unit), 6 end
  local low = unit < 0xDC00 and code_unit(text, at + 6)
  if not low or low < 0xDC00 or low > 0xDFFF then return nil end
  return utf8(0x10000 + (unit - 0xD800) * 0x400 + low - 0xDC00), 12
end

local function scan_string(text, start)
  local pieces, at = {}, start + 1
  while true do
    pieces[#pieces + 1], at = match(text, '^([^"\\%z]*)()', at)
    local stop = byte(text, at)
    if stop == QUOTE then return "T_STRING", concat(pieces), start, at + 1 end
    if stop ~= BACKSLASH then return "unexpected end of string", nil, at end
    local letter = sub(text, at + 1, at + 1)
    local piece, length = ESCAPES[letter], 2
    if letter == "u" then piece, length = unicode_escape(text, at) end
    if not piece then
      return letter == "u" and "invalid unicode escape code" or "invalid escape code", nil, at
    end
    pieces[#pieces + 1], at = piece, at + length
  end
end

-- Whether what starts here is a number to C but not to JSON.
local function is_lenient_number(text, start)
  local head = sub(text, start, start + 3):lower()
  return find(head, "^%+") or find(head, "^%-?0[x%d]")
    or find(head, "^%-?inf") or find(head, "^%-?nan")
end

-- Each is a mantissa, and what may extend it.
local NUMBER_FORMS = {
  { "^[+-]?0[xX]%x+%.?%x*()", "^[pP][+-]?%d+()" },
  { "^[+-]?%d+%.?%d*()", "^[eE][+-]?%d+()" },
  { "^[+-]?%.%d+()", "^[eE][+-]?%d+()" },
  { "^[+-]?[iI][nN][fF]()", "^[iI][nN][iI][tT][yY]()" },
  { "^[+-]?[nN][aA][nN]()", "^%([%w_]*%)()" },
}

local function scan_number(text, start, options)
  local digits, after = match(text, "^(%-?[1-9][%d.]*)()[,%]}]", start)
  local number = digits and tonumber(digits)
  if number then return "T_NUMBER", number, start, after end
  if options.decode_invalid_numbers or not is_lenient_number(text, start) then
    for _, form in ipairs(NUMBER_FORMS) do
      after = match(text, form[1], start)
      if after then
        after = match(text, form[2], after) or after
        return "T_NUMBER", tonumber(sub(text, start, after - 1)), start, after
      end
    end
  end
  return "invalid number", nil, start
end

local function scan(text, at, options)
  local first = byte(text, at) or 0
  if BLANK[first] then
    at = match(text, "^[ \t\r\n]*()", at)
    first = byte(text, at) or 0
  end
  local kind = PUNCTUATION[first]
  if kind then return kind, nil, at, at + 1 end
  if first == QUOTE then return scan_string(text, at) end
  if first == MINUS or (first >= ZERO and first <= NINE) then
    return scan_number(text, at, options)
  end
  local word = WORDS[first]
  if word and sub(text, at, at + #word[1] - 1) == word[1] then
    return word[2], word[3], at, at + #word[1]
  end
  if options.decode_invalid_numbers and is_lenient_number(text, at) then
    return scan_number(text, at, options)
  end
  return "invalid token", nil, at
end

return { scan = scan, BLANK = BLANK, ESCAPES = ESCAPES, null = null }
