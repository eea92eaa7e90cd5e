-- The versions of tables, each with the age of its lease.
-- KEYS: heads    ARGV: a fingerprint for each
-- Returns: per head, 'age generation version server'; or '' where there is no lease
local time, this, found = now(), server(), {}
for at, key in ipairs(KEYS) do
  local state = call('HMGET', key, 'live:' .. ARGV[at], 'lease:' .. ARGV[at], 'version')
  local since, granter = string.match(state[2] or '', '(%d+) (%S+)')
  local sound = state[1] and granter == this and call('HEXISTS', key, 'broken:' .. state[1]) == 0
  found[at] = sound and table.concat({digits(time - since), state[1], state[3] or '0', this}, ' ') or ''
end
return found
