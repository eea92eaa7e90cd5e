-- The table has changed. Going by the clock too, a version is not given twice even after a restore.
local function move_version()
  local state = call('HMGET', head, 'version', 'mirrors')
  if state[2] then
    call('HDEL', head, 'version') -- after any write, a full Redis lets the script go on
    call('HSET', head, 'version', digits(math.max((state[1] or 0) + 1, now())))
  end
  return state[2] or ''
end

-- Move the version, and void the lease of every fingerprint but `spared`.
-- Returns the most partitions that one of those has.
local function void(spared)
  local widest = 0
  for other, partitions in string.gmatch(move_version(), '(%x+)/(%d+)') do
    if other ~= spared then
      call('HDEL', head, 'lease:' .. other)
      call('HINCRBY', head, 'void:' .. other, 1)
      widest = math.max(widest, tonumber(partitions))
    end
  end
  return widest
end
