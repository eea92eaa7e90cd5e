-- Cache an answer. When the newer hash has used its share of the budget, it replaces the older.
-- KEYS: a shard's newer and older hash
-- ARGV: the query's digest, the versions' digest and the rows, the bytes for one hash, seconds to live
-- Returns: 1 if it was stored
local OVERHEAD = 100
local newer, older, query, answer = KEYS[1], KEYS[2], ARGV[1], ARGV[2]
local info = redis.pcall('INFO', 'memory')
if type(info) == 'string' then -- the mirrors come first
  local limit = tonumber(string.match(info, '\nmaxmemory:(%d+)') or 0)
  if limit > 0 and string.match(info, '\nused_memory:(%d+)') + #answer > 0.8 * limit then
    return 0
  end
end
local replaced = call('HSTRLEN', newer, query)
local size = (call('HGET', newer, '') or 0) + math.floor((#answer - replaced) * 1.25) + (replaced > 0 and 0 or OVERHEAD)
if size > tonumber(ARGV[3]) and call('EXISTS', newer) == 1 then
  call('UNLINK', older)
  call('RENAME', newer, older)
  size = math.floor(#answer * 1.25) + OVERHEAD
end
call('HSET', newer, query, answer, '', size)
call('EXPIRE', newer, ARGV[4])
return 1
