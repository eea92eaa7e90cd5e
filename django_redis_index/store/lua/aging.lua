-- Step 1 of extending leases: note the time, and which of them have aged.
-- KEYS: heads    ARGV: the microseconds after which a lease has aged, then a fingerprint for each head
-- Returns: {time, server, per head a digit: 0 no lease, 1 a young one, 2 an aged one}
local time, aged, found = now(), tonumber(ARGV[1]), {}
for at, key in ipairs(KEYS) do
  local lease = call('HGET', key, 'lease:' .. ARGV[at + 1])
  found[at] = not lease and 0 or math.abs(time - string.match(lease, '%d+')) < aged and 1 or 2
end
return {digits(time), run_id(), table.concat(found)}
