-- A page of a leaderboard, and the totals and places of some of its groups.
-- KEYS: head, ranking, totals
-- ARGV: fingerprint, generation, MAX_LAG, scope, the bound above the scope, offset, limit,
--       a total and group to count the entries ahead of or '', then groups
-- Returns: {lease mostly spent, lease, groups in the scope, page, {total or '', ...}, entries ahead}.
--          Given one group and nothing else to count from, those are the entries ahead of that group.
local refusal, reply = check_lease()
if refusal then
  return refusal
end
local ranking, totals, scope, offset = KEYS[2], KEYS[3], ARGV[4], tonumber(ARGV[6])
-- Both replies include a placeholder, which shows that its key exists.
local overflowed = call('HGET', totals, '')
local above = scope == '' and call('ZCARD', ranking) or call('ZLEXCOUNT', ranking, '-', '(' .. ARGV[5])
if above == 0 or not overflowed and not keys_exist(3) then
  return mark_broken()
elseif overflowed ~= '0' then
  return {'limit', 'amounts'}
end
local first = scope == '' and 1 or call('ZLEXCOUNT', ranking, '-', '(' .. scope)
local size = above - first
local stop, mark, found = math.min(size, offset + ARGV[7]), ARGV[8], {}
for i = 9, #ARGV do
  local high, low = string.match(call('HGET', totals, scope .. ARGV[i]) or '', ' (%S+) (%S+)')
  found[i - 8] = high and string.format('%016.0f%09.0f', 4e15 - high, 999999999 - low) or ''
end
if mark == '' and #found == 1 and found[1] ~= '' then
  mark = found[1] .. ARGV[9]
end
reply[3], reply[5] = size, found
reply[6] = mark ~= '' and call('ZLEXCOUNT', ranking, '-', '(' .. scope .. mark) - first or 0
reply[4] = offset < stop and call('ZRANGE', ranking, first + offset, first + stop - 1) or {}
return reply
