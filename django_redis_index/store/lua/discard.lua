-- Give up an unfinished generation. The caller then unlinks its keys.
-- KEYS: head    ARGV: fingerprint, generation    Returns: {'ok'} or {'overtaken'}
if call('HGET', head, 'next:' .. fingerprint) ~= generation then
  return {'overtaken'}
end
call('HDEL', head, 'next:' .. fingerprint)
forget(generation)
return {'ok'}
