-- One step through an index, with the row that each entry points to at this very moment.
-- KEYS: head, rows, numbers, the index    ARGV: fingerprint, generation, cursor ('0' at first), entries
-- Returns: {'ok', the next cursor ('0' at the end), the index's type, {entry, name, row or '', ...}}
local STEP = tonumber(ARGV[4])
local rows, numbers, key, cursor = KEYS[2], KEYS[3], KEYS[4], ARGV[3]
local form, found = call('TYPE', key).ok, {}

local function add(entry, name)
  if entry ~= '' then
    local count = #found
    found[count + 1], found[count + 2] = entry, name
    found[count + 3] = name ~= '' and call('HGET', rows, name) or ''
  end
end

local function add_number(number)
  add(number, call('HGET', numbers, number) or number)
end

if form == 'string' then
  local first = call('BITPOS', key, 1, cursor)
  cursor = '0'
  if first >= 0 then
    local start = math.floor(first / 8)
    local bytes = call('GETRANGE', key, start, start + math.ceil(STEP / 8) - 1)
    for offset = 0, 8 * #bytes - 1 do
      if math.floor(string.byte(bytes, math.floor(offset / 8) + 1) / 2 ^ (7 - offset % 8)) % 2 == 1 then
        add_number(digits(8 * start + offset))
      end
    end
    cursor = digits(start + #bytes)
  end
elseif form == 'set' or form == 'hash' or form == 'zset' then
  local step = call(string.upper(string.sub(form, 1, 1)) .. 'SCAN', key, cursor, 'COUNT', STEP)
  for i = 1, #step[2], form == 'set' and 1 or 2 do
    local entry = step[2][i]
    if form ~= 'zset' then
      add_number(entry)
    else
      local high, low = string.byte(entry, -6, -5)
      add(entry, #entry > 6 and string.sub(entry, -6 - high * 256 - low, -7) or '')
    end
  end
  cursor = step[1]
else
  cursor = '0'
end
return {'ok', cursor, form, found}
