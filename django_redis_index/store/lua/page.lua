-- One range of one sorted index: a page of its rows, or its size. O(log n + page) at any offset.
-- KEYS: head, rows, index
-- ARGV: fingerprint, generation, MAX_LAG, min, max, 1 for backwards, offset, limit (0: count),
--       1 to refuse if more than `limit` rows are left
-- Returns: {lease mostly spent, the lease, rows or count}
local refusal, reply = check_lease()
if refusal then
  return refusal
end
local index, min, max, backwards, members = KEYS[3], ARGV[4], ARGV[5], ARGV[6] == '1', {}
if ARGV[8] == '0' then
  reply[3] = call('ZLEXCOUNT', index, min, max)
  return (reply[3] > 0 or keys_exist(3)) and reply or mark_broken()
elseif ARGV[7] == '0' and ARGV[9] == '0' then
  members = backwards and call('ZREVRANGEBYLEX', index, max, min, 'LIMIT', '0', ARGV[8])
    or call('ZRANGEBYLEX', index, min, max, 'LIMIT', '0', ARGV[8])
else -- LIMIT would step over the offset one by one
  local offset, limit = tonumber(ARGV[7]), tonumber(ARGV[8])
  local left = call('ZLEXCOUNT', index, min, max) - offset
  if left > limit and ARGV[9] == '1' then
    return {'limit', 'rows'}
  elseif left > 0 then
    local first = offset + (backwards and call('ZLEXCOUNT', index, '[' .. string.sub(max, 2), '+')
      or call('ZLEXCOUNT', index, '-', '(' .. string.sub(min, 2)))
    members = call(backwards and 'ZREVRANGE' or 'ZRANGE', index, first, first + math.min(left, limit) - 1)
  end
end
if not members[1] and not keys_exist(3) then
  return mark_broken()
end
for i = 1, #members do
  members[i] = name_of(members[i])
end
return with_rows(reply, KEYS[2], members, true)
