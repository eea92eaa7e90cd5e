-- A page, or else the turn to render it. A hit writes nothing.
-- ARGV: slots, the address's key, the inputs that the caller takes it to vary by, the page's key if that is so,
--       the milliseconds of a turn
-- Returns: {'page', now, the page}; {'inputs', those that it does vary by}; or
--          {'miss', the key of the turn, whether the inputs are known, what take_turn() returns}
local address, guess, key = ARGV[2], ARGV[3], ARGV[4]
local page = fetch(key)
if page then
  return {'page', digits(time), page}
end
local inputs = fetch(address)
if inputs and string.sub(inputs, DIGITS + 1) ~= guess then
  return {'inputs', string.sub(inputs, DIGITS + 1)}
end
key = inputs and key or address
return {'miss', key, inputs and 1 or 0, take_turn(key, ARGV[5])}
