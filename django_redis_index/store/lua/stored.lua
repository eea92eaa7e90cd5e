-- The named rows as stored. An absent one gives its tombstone's ticket as a number, or 0.
-- KEYS: head, rows, tombstones    ARGV: fingerprint, generation, names
local texts = call('HMGET', KEYS[2], unpack(ARGV, 3))
for i = 1, #texts do
  texts[i] = texts[i] or tonumber(call('ZSCORE', KEYS[3], ARGV[i + 2]) or 0)
end
return {'ok', texts}
