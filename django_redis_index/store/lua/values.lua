-- The values that a SetIndex has.
-- KEYS: head, values    ARGV: fingerprint, generation, MAX_LAG, the most to return
-- Returns: {lease mostly spent, the lease, {order key, JSON, ...}}
local refusal, reply = check_lease(2)
if refusal or call('HLEN', KEYS[2]) - 1 > tonumber(ARGV[4]) then
  return refusal or {'limit', 'values'}
end
reply[3] = call('HGETALL', KEYS[2])
return reply
