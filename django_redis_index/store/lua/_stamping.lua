-- Put in front of the scripts that read and write a cache group's entries.
-- KEYS: the entry, then the generations that it depends on
-- ARGV: what else it depends on, and how long a generation lives in milliseconds
local entry, salt, lifetime, HELD, STAMP = KEYS[1], ARGV[1], ARGV[2], '!', 40

-- Another server may have missed an expiry, so it honours no stamp of this one.
local function stamp_of(tokens)
  return redis.sha1hex(run_id() .. ' ' .. entry .. ' ' .. salt .. ' ' .. table.concat(tokens, ' '))
end

local function prolong_generations()
  for i = 2, #KEYS do
    call('PEXPIRE', KEYS[i], lifetime)
  end
end
