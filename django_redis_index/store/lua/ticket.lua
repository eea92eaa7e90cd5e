-- Step 1 of a sync: take a ticket, and return the rows as stored now: the first of them, if they are large.
-- KEYS: head, rows
-- ARGV: fingerprint, generation, for a writer the microseconds after which a mirror is unread (else 0), names
-- Returns: {'ok', ticket, server, what void() returned, stored rows, the number of all rows}
local MAX_BYTES = 600000
local writer, others, time = ARGV[3] ~= '0', 0, now()
local state = call('HMGET', head, 'live:' .. fingerprint, 'cursor:' .. generation,
  'broken:' .. generation, 'ticket', 'seen:' .. fingerprint, 'widest:' .. generation)
if writer and state[1] and state[1] ~= generation then
  return {'moved', state[1]}
elseif not state[2] or state[3] then
  return {'broken'}
elseif writer and time - (state[5] or 0) > tonumber(ARGV[3]) then
  return {'unread'}
elseif writer then
  others = void(fingerprint) -- other code's mirrors of this model do not get this write from us
end
local ticket, last, bytes = digits(math.max((state[4] or 0) + 1, time)), #ARGV, 0
call('HSET', head, 'ticket', ticket)
for at = 4, state[6] and last or 0 do
  bytes = bytes + call('HSTRLEN', KEYS[2], ARGV[at])
  if bytes > MAX_BYTES and at > 4 then
    last = at - 1
    break
  end
end
local stored = last > 3 and call('HMGET', KEYS[2], unpack(ARGV, 4, last)) or {}
return {'ok', ticket, run_id(), others, stored, call('HLEN', KEYS[2]) - 1}
