-- Date leases anew whose tables a poll has found unchanged. A lease that is still there has not been voided
-- since it was granted, so no void counter is needed.
-- KEYS: heads
-- ARGV: from step 1 the time and the server, the name of the poll, the microseconds for which an examination
--       counts, then for each head: its fingerprint, the cursor that has every change, and the catalogue's digest
-- Returns: per head a digit, 1 if it has a lease of that time or later
local since, this, time, found = ARGV[1], run_id(), now(), {}
local started, trusted = tonumber(since), tonumber(ARGV[4])
local prefix = since .. ' ' .. this .. ' @' .. ARGV[3]
for at, key in ipairs(KEYS) do
  local own, cursor, catalogue = ARGV[3 * at + 2], ARGV[3 * at + 3], ARGV[3 * at + 4]
  local lease, live = unpack(call('HMGET', key, 'lease:' .. own, 'live:' .. own))
  local granted, granter, rest = string.match(lease or '', '^(%d+) (%S+) @%S*( .*)')
  found[at] = 0
  if live and granter == this and this == ARGV[2] and tonumber(granted) <= time then
    local state = call('HMGET', key, 'cursor:' .. live, 'examined:' .. live, 'broken:' .. live)
    local seen, examined = string.match(state[2] or '', '(%S+) (%d+)')
    if state[1] == cursor and seen == catalogue and not state[3] and math.abs(time - examined) < trusted then
      found[at] = 1
      if tonumber(granted) < started then
        call('HDEL', key, 'stalled:' .. live) -- after any write, a full Redis lets the script go on
        call('HSET', key, 'lease:' .. own, prefix .. rest, 'seen:' .. own, since)
      end
    end
  end
end
return table.concat(found)
