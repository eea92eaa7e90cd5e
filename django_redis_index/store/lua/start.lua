-- Begin a generation, unless someone else began one since the caller looked.
-- KEYS: its fixed keys
-- ARGV: fingerprint, generation, the unfinished generation that it replaces or '', partitions, cursor,
--       signature, column names, per key after the head: h(ash), z(set), t(ombstones) or b(itmap),
--       the generation that was live when the caller looked or '', the fill position, and why it holds
--       rows or none, or ''
-- Returns: {'ok'} or {'overtaken'}
local replaced, entry = ARGV[3], fingerprint .. '/' .. ARGV[4]
local state = call('HMGET', head, 'next:' .. fingerprint, 'live:' .. fingerprint)
if (state[1] or '') ~= replaced or (state[2] or '') ~= ARGV[9] then
  return {'overtaken'}
end
if ARGV[10] == 'done' then -- it only watches, and so is how a full Redis gets rid of a copy
  call('HDEL', head, 'choice:' .. generation) -- after any write, a full Redis lets the script go on
end
for i = 2, #KEYS do
  local form = string.sub(ARGV[8], i - 1, i - 1)
  if form == 'h' then
    call('HSET', KEYS[i], '', i == 2 and ARGV[7] or '0')
  elseif form == 'b' then
    call('SETBIT', KEYS[i], 0, 0)
  else
    call('ZADD', KEYS[i], form == 't' and '+inf' or '0', '')
  end
end
local mirrors = call('HGET', head, 'mirrors') or ''
if not string.find(mirrors, entry, 1, true) then
  call('HSET', head, 'mirrors', mirrors .. ' ' .. entry, 'void:' .. fingerprint, digits(now()))
end
forget(replaced)
call('HSET', head, 'next:' .. fingerprint, generation, 'cursor:' .. generation, ARGV[5],
  'fill:' .. generation, ARGV[10], 'signature:' .. generation, ARGV[6], 'seen:' .. fingerprint, digits(now()))
if ARGV[11] ~= '' then
  call('HSET', head, 'choice:' .. generation, ARGV[11])
end
return {'ok'}
