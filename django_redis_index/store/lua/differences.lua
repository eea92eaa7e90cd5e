-- Note some differences, and give them all unless the caller has them already.
-- KEYS: the differences    ARGV: the stamp that the caller knows, a new stamp, then fields and their records
-- Returns: {} if there is no such key; {the stamp} if it is the caller's; or else {the stamp, the hash}
if #ARGV > 2 then
  call('HDEL', KEYS[1], 'stamp') -- after any write, a full Redis lets the script go on
  call('HSET', KEYS[1], 'stamp', ARGV[2])
  for at = 3, #ARGV, 2 do
    call('HSETNX', KEYS[1], ARGV[at], ARGV[at + 1])
  end
end
local stamp = call('HGET', KEYS[1], 'stamp')
if not stamp then
  return {}
end
return stamp == ARGV[1] and {stamp} or {stamp, call('HGETALL', KEYS[1])}
