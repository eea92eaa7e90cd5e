-- Put in front of every read script. ARGV[3] is MAX_LAG in microseconds. It may go on with a lease that the
-- caller saw this server accept a moment ago, which spares the checks of its age and of its server.
local MAX_BYTES, byte, sub, widest = 4000000, string.byte, string.sub, 0

-- Returns a refusal; or nil and the start of a reply: {1 if the lease is mostly spent else 0, 'version|lease'}.
-- Without `fixed_keys`, the caller proves that a key exists before it takes silence for an answer.
local function check_lease(fixed_keys)
  local state = call('HMGET', head, 'live:' .. fingerprint, 'broken:' .. generation, 'lease:' .. fingerprint,
    'widest:' .. generation, 'version')
  widest = state[4] or 0
  if state[1] ~= generation then
    return state[1] and {'moved', state[1]} or {'absent'}
  elseif state[2] then
    return {'broken'}
  elseif not state[3] then
    return {'lease'}
  end
  local lease, aging = state[3], 0
  if not string.find(ARGV[3], lease, 1, true) then
    local age, max_lag = now() - string.match(lease, '%d+'), tonumber(string.match(ARGV[3], '%d+'))
    if age < 0 or age >= max_lag then
      return {'lease'}
    -- Another server's clock says nothing about this lease's age.
    elseif string.match(lease, ' (%S+)') ~= run_id() then
      return {'lease'}
    end
    aging = age * 4 > max_lag * 3 and 1 or 0
  end
  if fixed_keys and not keys_exist(fixed_keys) then
    return mark_broken()
  end
  return nil, {aging, (state[5] or '0') .. '|' .. lease}
end

-- A member of a sorted index ends with: the row's name, that name's length (2 bytes), its number (4).
local function name_of(member)
  local high, low = byte(member, -6, -5)
  return sub(member, -6 - high * 256 - low, -7)
end

-- Finish `reply` with the named rows as one JSON array. Uses up `names`.
local function with_rows(reply, rows_key, names, all_expected)
  local total, count, bytes = #names, 0, 0
  for i = 1, total * widest > MAX_BYTES and total or 0 do -- a row's length costs no copy of it
    bytes = bytes + call('HSTRLEN', rows_key, names[i])
    if bytes > MAX_BYTES then
      return {'limit', 'bytes'}
    end
  end
  local rows = total > 0 and call('HMGET', rows_key, unpack(names))
  for i = 1, total do
    if rows[i] then
      count = count + 1
      names[count] = rows[i]
    elseif all_expected then
      return mark_broken()
    end
  end
  if count > 0 then -- bracketing the whole would copy it once more
    names[1] = '[' .. names[1]
    names[count] = names[count] .. ']'
  end
  reply[#reply + 1] = count > 0 and table.concat(names, ',', 1, count) or '[]'
  return reply
end
