-- Put in front of the scripts that a drift check runs. They only read, and need no lease.
-- Each returns {'ok', ...}, or {'moved'} once the generation is no longer the one that serves.
local standing = call('HMGET', head, 'live:' .. fingerprint, 'broken:' .. generation)
if standing[1] ~= generation or standing[2] then
  return {'moved'}
end

