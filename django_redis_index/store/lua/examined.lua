-- Note what the catalogue was like when a generation's tables were last found in order.
-- KEYS: head    ARGV: fingerprint, generation, the catalogue's digest, the mirror's database and schema,
--                     its indexes under a heading, one on each line
if call('HEXISTS', head, 'cursor:' .. generation) == 1 then
  call('HDEL', head, 'home') -- after any write, a full Redis lets the script go on
  call('HSET', head, 'home', ARGV[4], 'examined:' .. generation, ARGV[3] .. ' ' .. digits(now()),
    'indexes:' .. fingerprint, ARGV[5])
end
return {'ok'}
