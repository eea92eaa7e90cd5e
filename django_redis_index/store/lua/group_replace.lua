-- Replace an entry and keep its timeout, unless somebody else has replaced it.
-- KEYS: the entry    ARGV: what it starts with, the new one
if call('GETRANGE', KEYS[1], 0, #ARGV[1] - 1) == ARGV[1] then
  redis.pcall('SET', KEYS[1], ARGV[2], 'KEEPTTL') -- a full Redis keeps the old one, which is checked again
end
return 1
