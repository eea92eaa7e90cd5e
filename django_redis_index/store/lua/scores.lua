-- A leaderboard's totals, and whether the ranking places each group by its total.
-- KEYS: head, ranking, totals    ARGV: fingerprint, generation, then scope and group by turns
-- Returns: {'ok', {'rows high low' or '', 1 if it is placed right or has no total, ...}}
local found = {}
for i = 3, #ARGV, 2 do
  local scope, group = ARGV[i], ARGV[i + 1]
  local total = call('HGET', KEYS[3], scope .. group)
  local high, low = string.match(total or '', '^%d+ (%-?%d+) (%d+)$')
  local member = high and scope .. string.format('%016.0f%09.0f', 4e15 - high, 999999999 - low) .. group
  found[i - 2] = high and total or ''
  found[i - 1] = (not total or (member and call('ZSCORE', KEYS[2], member) == '0')) and 1 or 0
end
return {'ok', found}
