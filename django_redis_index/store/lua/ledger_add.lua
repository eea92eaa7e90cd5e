-- Add one process's counts to the ledger, and give it the turns that are free.
-- KEYS: counts, states, turns
-- ARGV: seconds to keep them, JSON of {field: amount}, then pairs of a turn and the microseconds that it lasts
-- Returns: {time, the states, the turns taken}
local time, taken, used = now(), {}, false
call('HDEL', KEYS[1], '') -- after any write, a full Redis lets the script go on
for field, amount in pairs(cjson.decode(ARGV[2])) do
  if call('HINCRBY', KEYS[1], field, amount) <= 0 then
    call('HDEL', KEYS[1], field)
  end
  used = true
end
if used then
  call('HSET', KEYS[3], 'used', digits(time))
end
for at = 3, #ARGV, 2 do
  if math.abs(time - (call('HGET', KEYS[3], ARGV[at]) or 0)) >= tonumber(ARGV[at + 1]) then
    call('HSET', KEYS[3], ARGV[at], digits(time))
    taken[#taken + 1] = ARGV[at]
  end
end
for _, key in ipairs(KEYS) do
  call('EXPIRE', key, ARGV[1])
end
return {digits(time), call('HGETALL', KEYS[2]), taken}
