-- Step 1 of a sync: take a ticket, and return the rows as stored now.
-- KEYS: head, rows    ARGV: fingerprint, generation, 1 for a writer, names of rows
-- Returns: {'ok', ticket, server, what void() returned, microseconds since a catch-up, stored rows}
local writer, widest = ARGV[3] == '1', 0
local state = call('HMGET', head, 'live:' .. fingerprint, 'cursor:' .. generation,
  'broken:' .. generation, 'ticket', 'seen:' .. fingerprint)
if writer and state[1] and state[1] ~= generation then
  return {'moved', state[1]}
elseif not state[2] or state[3] then
  return {'broken'}
elseif writer then
  widest = void(fingerprint) -- other code's mirrors of this model do not get this write from us
end
local time = now()
local ticket = digits(math.max((state[4] or 0) + 1, time))
call('HSET', head, 'ticket', ticket)
local stored = #ARGV > 3 and call('HMGET', KEYS[2], unpack(ARGV, 4)) or {}
return {'ok', ticket, server(), widest, time - (state[5] or 0), stored}
