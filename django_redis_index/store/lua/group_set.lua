-- Store an entry, unless one of its generations has changed since the caller got the stamp.
-- ARGV: salt, lifetime, stamp, the entry's timeout in milliseconds, value
-- Returns: 1 if it was stored
local tokens, stamp = call('MGET', unpack(KEYS, 2)), ARGV[3]
for i = 1, #tokens do
  tokens[i] = tokens[i] or ''
end
if stamp_of(tokens) ~= stamp then
  return 0
end
call('SET', entry, stamp .. ARGV[5], 'PX', ARGV[4])
prolong_generations()
return 1
