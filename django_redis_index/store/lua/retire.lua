-- Forget a fingerprint, and the head with the last one. The caller then unlinks the generations' keys.
-- KEYS: head, holds, journal    ARGV: fingerprint
for _, id in ipairs(call('HMGET', head, 'live:' .. fingerprint, 'next:' .. fingerprint)) do
  forget(id or '')
end
for _, field in ipairs({'live:', 'next:', 'lease:', 'void:', 'voided:', 'turn:', 'seen:', 'indexes:'}) do
  call('HDEL', head, field .. fingerprint)
end
local others = string.gsub(call('HGET', head, 'mirrors') or '', ' ' .. fingerprint .. '/%d+', '')
if others == '' then
  call('DEL', unpack(KEYS))
else
  call('HSET', head, 'mirrors', others)
end
return {'ok'}
