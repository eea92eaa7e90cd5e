-- Add one process's counts to the hour's. A shape that finds no room counts only in the totals.
-- KEYS: the hour's totals, its shapes, their counts
-- ARGV: seconds to keep them, the most shapes, JSON of {field: amount}, JSON of [[id, text, {field: amount}]]
for field, amount in pairs(cjson.decode(ARGV[3])) do
  call('HINCRBY', KEYS[1], field, amount)
end
local room = tonumber(ARGV[2]) - call('HLEN', KEYS[2])
for _, shape in ipairs(cjson.decode(ARGV[4])) do
  local id = shape[1]
  if room > 0 or call('HEXISTS', KEYS[2], id) == 1 then
    room = room - call('HSET', KEYS[2], id, shape[2])
    for field, amount in pairs(shape[3]) do
      call('HINCRBY', KEYS[3], id .. ' ' .. field, amount)
    end
  else
    call('HINCRBY', KEYS[1], 'unlisted', 1)
  end
end
for _, key in ipairs(KEYS) do
  call('EXPIRE', key, ARGV[1])
end
return {'ok'}
