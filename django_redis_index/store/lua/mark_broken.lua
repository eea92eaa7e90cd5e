-- Mark a generation as untrusted for good, if it still exists.
-- KEYS: head    ARGV: fingerprint, generation, why
if call('HEXISTS', head, 'cursor:' .. generation) == 1 then
  call('HDEL', head, 'turn:' .. fingerprint) -- after any write, a full Redis lets the script go on
  call('HSETNX', head, 'broken:' .. generation, ARGV[3])
end
return {'ok'}
