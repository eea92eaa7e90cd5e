-- Step 1 of catch-up: note the time and the head, and take the turn if it is free.
-- KEYS: head    ARGV: fingerprint, -, microseconds to hold the turn (0: do not take it)
-- Returns: {time, server, 0 if someone else has the turn, the head's fields}
local time, hold, turn = now(), tonumber(ARGV[3]), 1
if hold > 0 and call('HEXISTS', head, 'void:' .. fingerprint) == 1 then
  local left = (call('HGET', head, 'turn:' .. fingerprint) or 0) - time
  if left > 0 and left <= hold then
    turn = 0
  else
    redis.pcall('HSET', head, 'turn:' .. fingerprint, digits(time + hold))
  end
end
return {digits(time), run_id(), turn, turn == 1 and call('HGETALL', head) or {}}
