-- Put in front of every script. For a mirror's scripts, KEYS[1] is its head and ARGV starts with the
-- fingerprint and the generation. A script that cannot do its job returns {word, detail}.
local call, head, fingerprint, generation = redis.call, KEYS[1], ARGV[1], ARGV[2]

local function digits(number) -- tostring() keeps only 14
  return string.format('%.0f', number)
end

local function now()
  local time = call('TIME')
  return time[1] * 1000000 + time[2]
end

local function run_id() -- changes with every restart and failover; '-' where INFO is forbidden
  local info = redis.pcall('INFO', 'server')
  local at = type(info) == 'string' and string.find(info, 'run_id:', 1, true)
  return at and string.sub(info, at + 7, at + 22) or '-'
end

-- A missing key must never look like "no rows". Each has a placeholder, so none is ever empty.
local function mark_broken()
  redis.pcall('HDEL', head, 'lease:' .. fingerprint) -- after any write, a full Redis lets the script go on
  redis.pcall('HSET', head, 'broken:' .. generation, 'a key is missing from Redis')
  return {'broken'}
end

local function keys_exist(count)
  return call('EXISTS', unpack(KEYS, 1, count)) == count
end
