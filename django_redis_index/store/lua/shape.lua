-- Note the shape of a generation's tables, unless it has one or is gone.
-- KEYS: head    ARGV: fingerprint, generation, shape, the mirror's database and schema
if call('HEXISTS', head, 'cursor:' .. generation) == 1 then
  call('HDEL', head, 'home') -- after any write, a full Redis lets the script go on
  call('HSET', head, 'home', ARGV[4])
  call('HSETNX', head, 'shape:' .. generation, ARGV[3])
end
return {'ok'}
