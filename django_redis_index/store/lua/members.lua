-- Look for members of a sorted index.
-- KEYS: head, the index    ARGV: fingerprint, generation, members
-- Returns: {'ok', the positions of those that are absent or have a score, counting from 0}
local scores, absent = call('ZMSCORE', KEYS[2], unpack(ARGV, 3)), {}
for i = 1, #scores do
  if scores[i] ~= '0' then
    absent[#absent + 1] = i - 1
  end
end
return {'ok', absent}
