-- The table has changed. Going by the clock too, a version is not given twice even after a restore.
-- `pending`: the change is of rows that will still come by write.lua. The field 'idle' then lists the versions
-- since the last entry of the journal: the first few, and the current one.
-- Returns the fingerprints, and the version and that list as it was, if there is any mirror.
local function move_version(pending)
  local state = call('HMGET', head, 'version', 'mirrors', 'idle')
  if not state[2] then
    return ''
  end
  local old, new = state[1] or '0', digits(math.max((state[1] or 0) + 1, now()))
  local idle = string.match(state[3] or '', '%d+$') == old and state[3] or old
  call('HDEL', head, 'version') -- after any write, a full Redis lets the script go on
  call('HSET', head, 'version', new, 'idle',
    pending and (#idle < 100 and idle or string.match(idle, '^(.*),')) .. ',' .. new or new)
  return state[2], new, idle
end

-- Move the version, and void the lease of every fingerprint but `spared`.
-- Returns the most partitions that one of those has.
local function void(spared, no_row_changed)
  local widest, mirrors = 0, move_version(not no_row_changed)
  for other, partitions in string.gmatch(mirrors, '(%x+)/(%d+)') do
    if other ~= spared then
      local lease = call('HGET', head, 'lease:' .. other)
      if lease then -- the journal wants its date
        call('HDEL', head, 'lease:' .. other)
        call('HSET', head, 'voided:' .. other, string.match(lease, '%d+'))
      end
      call('HINCRBY', head, 'void:' .. other, 1)
      widest = math.max(widest, tonumber(partitions))
    end
  end
  return widest
end
