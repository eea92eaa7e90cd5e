-- Note for all processes that a repair has failed. A full Redis takes the note too.
-- KEYS: the head, or a hash that expires
-- ARGV: field, the generation that must be in the head or '', note, milliseconds to keep the hash or 0
local hash, field, lifetime = KEYS[1], ARGV[1], tonumber(ARGV[4])
if generation == '' or call('HEXISTS', hash, 'cursor:' .. generation) == 1 then
  call('HDEL', hash, field) -- after any write, a full Redis lets the script go on
  call('HSET', hash, field, ARGV[3])
  if lifetime > 0 and call('PTTL', hash) < lifetime then
    call('PEXPIRE', hash, ARGV[4])
  end
end
return {'ok'}
