-- A page of a leaderboard, and the totals and places of some of its groups.
-- KEYS: head, ranking, totals
-- ARGV: fingerprint, generation, MAX_LAG, scope, the bound above the scope, offset, limit, groups
-- Returns: {lease half spent, epoch, groups in the scope, page, {total or '', place, ...}}
local refusal, reply = admit(3)
if refusal then
  return refusal
end
local ranking, totals, scope, offset = KEYS[2], KEYS[3], ARGV[4], tonumber(ARGV[6])
if call('HGET', totals, '') ~= '0' then
  return {'limit', 'amounts'}
end
local first = scope == '' and 1 or call('ZLEXCOUNT', ranking, '-', '(' .. scope)
local size = call('ZLEXCOUNT', ranking, '-', '(' .. ARGV[5]) - first
local stop, places = math.min(size, offset + ARGV[7]), {}
for i = 8, #ARGV do
  local high, low = string.match(call('HGET', totals, scope .. ARGV[i]) or '', ' (%S+) (%S+)')
  local total = high and string.format('%016.0f%09.0f', 4e15 - high, 999999999 - low) or ''
  places[2 * i - 15] = total
  places[2 * i - 14] = high and #ARGV == 8 and call('ZRANK', ranking, scope .. total .. ARGV[i]) - first + 1 or 0
end
reply[3], reply[5] = size, places
reply[4] = offset < stop and call('ZRANGE', ranking, first + offset, first + stop - 1) or {}
return reply
