-- Void the lease of every fingerprint but `spared`. Returns the most partitions that one of those has.
local function void(spared)
  local widest = 0
  for other, partitions in string.gmatch(call('HGET', head, 'mirrors') or '', '(%x+)/(%d+)') do
    if other ~= spared then
      call('HDEL', head, 'lease:' .. other) -- first: after any write, a full Redis lets the script go on
      call('HINCRBY', head, 'void:' .. other, 1)
      widest = math.max(widest, tonumber(partitions))
    end
  end
  return widest
end
