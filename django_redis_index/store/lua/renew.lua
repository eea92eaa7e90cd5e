-- Step 4 of catch-up: grant the lease, unless it was voided or Redis lost changes since step 1.
-- KEYS: the generation's fixed keys, then holds
-- ARGV: fingerprint, generation, the cursor that has every change, and from step 1: time, server, void counter,
--       epoch, and the name of the poll
-- Returns: {'ok'} or {why not}
local last, since, seen_by, voids, epoch = ARGV[3], ARGV[4], ARGV[5], ARGV[6], ARGV[7]
local lease = 'lease:' .. fingerprint
local state = call('HMGET', head, 'live:' .. fingerprint, 'broken:' .. generation,
  'cursor:' .. generation, 'void:' .. fingerprint, lease)
if state[1] and state[1] ~= generation then
  return {'moved'}
elseif not state[1] or state[2] then
  return {'broken'}
elseif not keys_exist(#KEYS - 1) then
  return mark_broken()
end
-- After any write, a full Redis lets the script go on.
call('HDEL', head, 'turn:' .. fingerprint, 'stalled:' .. generation)
call('HSET', head, 'seen:' .. fingerprint, since)
-- A later batch has all that an earlier cursor has, but maybe not the unsealed changes that that names.
local later = not string.find(last, '%[') and string.match(state[3], '%d+') - string.match(last, '%d+') > 0
if not (state[3] == last or later) or seen_by ~= run_id() then
  return {'behind'}
elseif state[4] ~= voids then
  return {'voided'}
elseif call('ZCOUNT', KEYS[#KEYS], digits(now()), '+inf') > 0 then
  return {'held'}
end
local newer, granter = string.match(state[5] or '0 -', '(%d+) (%S+)')
if granter ~= seen_by or tonumber(newer) < tonumber(since) or tonumber(newer) > now() then
  -- The lease names the columns whose indexes lack a value. `cuts` has those as 'i', four digits and a row.
  local lacking, from = '', '[i'
  while true do
    local first = call('ZRANGEBYLEX', KEYS[6], from, '(j', 'LIMIT', '0', '1')[1]
    if not first then
      break
    end
    lacking, from = lacking .. '!' .. string.sub(first, 2, 5), '[' .. string.sub(first, 1, 5) .. '\255'
  end
  call('HSET', head, lease, since .. ' ' .. seen_by .. ' @' .. ARGV[8] .. ' ' .. lacking .. ' ' .. epoch)
end
return {'ok'}
