-- Put in front of the scripts that fill a cache within a budget. KEYS start with a shard's newer and older hash.
local newer, older, OVERHEAD = KEYS[1], KEYS[2], 100

local function has_room(bytes) -- the mirrors come first
  local info = redis.pcall('INFO', 'memory')
  local limit = type(info) == 'string' and tonumber(string.match(info, '\nmaxmemory:(%d+)')) or 0
  return limit == 0 or string.match(info, '\nused_memory:(%d+)') + bytes <= 0.8 * limit
end

-- When the newer hash has used its `share` of bytes, it replaces the older.
local function put(field, value, share, seconds)
  local replaced = call('HSTRLEN', newer, field)
  local size = (call('HGET', newer, '') or 0) + math.floor((#value - replaced) * 1.25) + (replaced > 0 and 0 or OVERHEAD)
  if size > tonumber(share) and call('EXISTS', newer) == 1 then
    call('UNLINK', older)
    call('RENAME', newer, older)
    size = math.floor(#value * 1.25) + OVERHEAD
  end
  call('HSET', newer, field, value, '', size)
  call('EXPIRE', newer, seconds)
end

