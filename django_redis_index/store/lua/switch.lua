-- Make a filled generation the live one. Writers synced only the old one, so the lease goes too.
-- KEYS: head    ARGV: fingerprint, generation    Returns: {'ok', the old generation or ''} or {'overtaken'}
local state = call('HMGET', head, 'next:' .. fingerprint, 'fill:' .. generation, 'broken:' .. generation,
  'live:' .. fingerprint)
if state[1] ~= generation or state[2] ~= 'done' or state[3] then
  return {'overtaken'}
end
local old = state[4] or ''
call('HDEL', head, 'lease:' .. fingerprint, 'next:' .. fingerprint, 'fill:' .. generation, 'turn:' .. fingerprint)
forget(old)
call('HINCRBY', head, 'void:' .. fingerprint, 1)
call('HSET', head, 'live:' .. fingerprint, generation)
return {'ok', old}
