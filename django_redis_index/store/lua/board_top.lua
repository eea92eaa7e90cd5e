-- A page of a leaderboard that has no scope.
-- KEYS: head, ranking, totals    ARGV: fingerprint, generation, MAX_LAG, first and last place
-- Returns: {lease half spent, lease, page}
local refusal, reply = admit(3)
if refusal or call('HGET', KEYS[3], '') ~= '0' then
  return refusal or {'limit', 'amounts'}
end
reply[3] = call('ZRANGE', KEYS[2], ARGV[4], ARGV[5]) -- the placeholder has place 0
return reply
