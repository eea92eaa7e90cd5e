-- Step 4 of catch-up: grant the lease, unless it was voided or Redis lost batches since step 1.
-- KEYS: the generation's fixed keys, then holds
-- ARGV: fingerprint, generation, last batch, and from step 1: time, server, void counter, epoch
-- Returns: {'ok'} or {why not}
local last, since, seen_by, voids, epoch = tonumber(ARGV[3]), ARGV[4], ARGV[5], ARGV[6], ARGV[7]
local lease = 'lease:' .. fingerprint
local state = call('HMGET', head, 'live:' .. fingerprint, 'broken:' .. generation,
  'cursor:' .. generation, 'void:' .. fingerprint, lease)
if state[1] and state[1] ~= generation then
  return {'moved'}
elseif not state[1] or state[2] then
  return {'broken'}
elseif not whole(#KEYS - 1) then
  return lose()
end
call('HDEL', head, 'turn:' .. fingerprint) -- after any write, a full Redis lets the script go on
call('HSET', head, 'seen:' .. fingerprint, since)
if tonumber(string.match(state[3], '%d+')) < last or seen_by ~= server() then
  return {'behind'}
elseif state[4] ~= voids then
  return {'voided'}
elseif call('ZCOUNT', KEYS[#KEYS], digits(now()), '+inf') > 0 then
  return {'held'}
end
local newer, granter = string.match(state[5] or '0 -', '(%d+) (%S+)')
if granter ~= seen_by or tonumber(newer) < tonumber(since) or tonumber(newer) > now() then
  call('HSET', head, lease, since .. ' ' .. seen_by .. ' ' .. epoch)
end
return {'ok'}
