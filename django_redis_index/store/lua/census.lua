-- The type and size of several keys at one moment.
-- KEYS: head, a hash, the keys    ARGV: fingerprint, generation, optionally one field of the hash per key
-- Returns: {'ok', the latest ticket, {type, size, the field's value or '', ...}}
local SIZE = {hash = 'HLEN', zset = 'ZCARD', set = 'SCARD', string = 'BITCOUNT'}
local found = {}
for i = 3, #KEYS do
  local form, count = call('TYPE', KEYS[i]).ok, #found
  found[count + 1], found[count + 2] = form, SIZE[form] and call(SIZE[form], KEYS[i]) or 0
  found[count + 3] = ARGV[i] and call('HGET', KEYS[2], ARGV[i]) or ''
end
return {'ok', call('HGET', head, 'ticket') or '', found}
