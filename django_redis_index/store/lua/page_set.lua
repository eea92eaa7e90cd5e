-- Store a page, and end the turn.
-- ARGV: slots, the key of the turn, its end or '', the bytes for one hash, seconds for that to live,
--       the page's key, the page; then for a new one its milliseconds, the address's key and its inputs,
--       or for one that was checked again what the stored one starts with
-- Returns: 1 if it was stored
local turn, share, seconds, key, page = ARGV[2], ARGV[4], ARGV[5], ARGV[6], ARGV[7]
end_turn(turn, ARGV[3])
if not has_room(#page) then
  set_state(turn, UNSTORABLE)
  return 0
elseif #ARGV == 8 then
  local old = fetch(key)
  if not (old and starts_with(old, ARGV[8])) then
    return 0
  end
  put(key, string.sub(old, 1, DIGITS) .. page, share, seconds)
else
  local expiry, address, inputs = digits(time + ARGV[8] * 1000), ARGV[9], ARGV[10]
  put(key, expiry .. page, share, seconds)
  -- The same inputs keep their expiry, so that one which no render reads any more is dropped in the end.
  local old = fetch(address)
  put(address, old and string.sub(old, DIGITS + 1) == inputs and old or expiry .. inputs, share, seconds)
end
set_state(turn, AGAIN)
set_state(key, AGAIN)
return 1
