-- Numbers as big-endian bytes.

local byte, char, rep = string.byte, string.char, string.rep
local floor, frexp, ldexp, huge, min = math.floor, math.frexp, math.ldexp, math.huge, math.min

local binary = {}

local function word(number)
  local low = number % 65536
  local high = (number - low) / 65536 % 65536
  return char((high - high % 256) / 256, high % 256, (low - low % 256) / 256, low % 256)
end

local function read_word(data, at)
  local a, b, c, d = byte(data, at, at + 3)
  return ((a * 256 + b) * 256 + c) * 256 + d
end

-- The low `size` bytes of a whole number in 64-bit two's complement.
function binary.integer(number, size)
  if size == 4 then return word(number) end
  local bytes = word(floor(number / 2 ^ 32)) .. word(number)
  return size > 8 and rep("\0", size - 8) .. bytes or bytes:sub(9 - size)
end

function binary.read_integer(data, at, size, signed)
  if size >= 8 then
    local high = binary.read_integer(data, at + size - 8, 4, signed)
    return high * 2 ^ 32 + read_word(data, at + size - 4)
  end
  local number = 0
  for index = at, at + size - 1 do
    local digit = byte(data, index)
    number = number * 256 + ((signed and index == at and digit > 127) and digit - 256 or digit)
  end
  return number
end

-- IEEE 754, by size in bytes: the bits of the fraction, and the exponent of infinity.
local FRACTION_BITS = { [4] = 23, [8] = 52 }
local TOP_EXPONENT = { [4] = 255, [8] = 2047 }
local NAN = -(0 / 0)

local function round_to_even(number)
  local whole = floor(number)
  local rest = number - whole
  return (rest > 0.5 or (rest == 0.5 and whole % 2 == 1)) and whole + 1 or whole
end

local function exponent_and_fraction(magnitude, size)
  local bits, top = FRACTION_BITS[size], TOP_EXPONENT[size]
  if magnitude ~= magnitude then return top, 2 ^ (bits - 1) end
  if magnitude == huge then return top, 0 end
  if magnitude == 0 then return 0, 0 end
  local mantissa, power = frexp(magnitude)
  local exponent = power + (top - 3) / 2
  if exponent >= top then return top, 0 end
  local scaled = round_to_even(ldexp(mantissa, bits + min(exponent, 1)))
  if exponent < 1 then return 0, scaled end
  return exponent, scaled - 2 ^ bits
end

function binary.float(number, size)
  local negative = number < 0 or 1 / number < 0 or (number ~= number and tostring(number) == "-nan")
  local sign = negative and 2 ^ 31 or 0
  local exponent, fraction = exponent_and_fraction(negative and -number or number, size)
  if size == 4 then return word(sign + exponent * 2 ^ 23 + fraction) end
  return word(sign + exponent * 2 ^ 20 + floor(fraction / 2 ^ 32)) .. word(fraction)
end

function binary.read_float(data, at, size)
  local bits, top = FRACTION_BITS[size], TOP_EXPONENT[size]
  local high, unit = read_word(data, at), 2 ^ (bits % 32)
  local exponent, fraction = floor(high % 2 ^ 31 / unit), high % unit
  if size == 8 then fraction = fraction * 2 ^ 32 + read_word(data, at + 4) end
  local magnitude
  if exponent == top then
    magnitude = fraction == 0 and huge or NAN
  elseif exponent == 0 then
    magnitude = ldexp(fraction, 1 - (top - 1) / 2 - bits)
  else
    magnitude = ldexp(fraction + 2 ^ bits, exponent - (top - 1) / 2 - bits)
  end
  return high >= 2 ^ 31 and -magnitude or magnitude
end

return binary
