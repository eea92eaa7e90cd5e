-- Step 3 of a sync, and the only writer of rows: rows, indexes, scores and the cursor move together.
-- KEYS: the generation's fixed keys, then the journal, then the keys of the facet values that change
-- ARGV: fingerprint, generation, ticket, server, number of fixed keys,
--       'cursor', 'fill' or '', with the value it must have and the value it gets, then sections.
--       A section is a count and that many values; `writing.py` lists them.
-- Returns: {'ok'}; {'changed', {position, stored row or '', its ticket, ...}}; or {why not}
local TICKET_AGE, SET_MIN, SET_MAX, BILLION, WIDE = 60000000, 256, 2048, 1000000000, 4000
local JOURNAL_ENTRIES, JOURNAL_SECONDS = 512, 3600
local rows, tombstones, used, numbers, cuts = KEYS[2], KEYS[3], KEYS[4], KEYS[5], KEYS[6]
local ticket, step, at = ARGV[3], ARGV[6] .. ':' .. generation, 8
local broken, hint, widest = 'broken:' .. generation, 'hint:' .. generation, 'widest:' .. generation

local function section()
  local count = tonumber(ARGV[at + 1])
  at = at + 1 + count
  return {unpack(ARGV, at - count + 1, at)}
end

local function send(command, key, values, count) -- in even pieces, below the limit of unpack()
  count = count or #values
  for first = 1, count, 2000 do
    call(command, key, unpack(values, first, math.min(first + 1999, count)))
  end
end

local state = call('HMGET', head, 'cursor:' .. generation, broken, 'ticket', step, hint, widest,
  'lease:' .. fingerprint, 'voided:' .. fingerprint)
if not state[1] or state[2] then
  return {'broken'}
elseif not keys_exist(tonumber(ARGV[5])) then
  return mark_broken()
end
local newest = tonumber(state[3] or 0) -- a ticket above it was given out in a past that Redis has lost
local oldest = newest - TICKET_AGE -- tombstones older than this may be gone
if tonumber(ticket) < oldest or tonumber(ticket) > newest or ARGV[4] ~= run_id() then
  return {'expired'}
elseif ARGV[6] ~= '' and state[4] ~= ARGV[7] then
  return {'overtaken'}
end

local names, expected, bodies = section(), section(), section()
local number, changed = {unpack(names)}, {} -- a table that is made at its full size never has to grow
local buried = call('ZCARD', tombstones) > 1
if #names > 0 then
  local stored = call('HMGET', rows, unpack(names))
  local deaths = buried and call('ZMSCORE', tombstones, unpack(names)) or {}
  for i = 1, #names do
    local held = ''
    number[i] = false
    if stored[i] then
      held, number[i] = string.match(string.sub(stored[i], -30), ',(%d+),(%d+)%]$')
      number[i] = number[i] == '0' and names[i] or number[i]
    end
    local latest = stored[i] and held or deaths[i]
    if held ~= (expected[i] or '') or (latest and tonumber(latest) > tonumber(ticket)) then
      local count = #changed
      changed[count + 1], changed[count + 2] = i - 1, stored[i] or ''
      changed[count + 3] = digits(tonumber(latest or 0))
    end
  end
end
if #changed > 0 then
  return {'changed', changed}
end

-- A script has no rollback. If it stops from here on, this mark stays and nobody trusts the mirror.
call('HSET', head, broken, 'a write to Redis stopped halfway')

-- Rows have dense numbers, for bitmaps. Where it can, a row takes its own pk, which needs no lookup
-- and is stored as 0. So the search for a free number leaves out the first byte.
local free_from, roomy = tonumber(state[5] or 1), 4 * call('HLEN', rows) + 65536
local function take_number(name)
  local own = string.find(name, '^[1-9]%d*$') and tonumber(name)
  if own and own < roomy and call('SETBIT', used, name, '1') == 0 then
    return name
  end
  local free = math.max(call('BITPOS', used, 0, free_from), free_from * 8)
  free_from = math.floor(free / 8)
  call('SETBIT', used, free, 1)
  call('HSET', numbers, free, name)
  return digits(free)
end

-- `list` holds the arguments of one command after another.
local list, count, gone, dead, revived, packed = {}, 0, {}, {}, {}, {unpack(names)}
local pack, stamp, longest = struct.pack, ticket .. ',', tonumber(state[6] or WIDE)
for i = 1, #names do
  local name = names[i]
  if bodies[i] ~= '' then
    if not number[i] then
      number[i] = take_number(name)
      if buried then
        revived[#revived + 1] = name
      end
    end
    local tail = number[i] == name and '0]' or number[i] .. ']'
    list[count + 1], list[count + 2], count = name, bodies[i] .. stamp .. tail, count + 2
    if #bodies[i] > longest then
      longest = #bodies[i]
      call('HSET', head, widest, longest)
    end
  else
    local size = #dead
    dead[size + 1], dead[size + 2] = ticket, name
    gone[#gone + 1] = number[i] and i or nil
  end
  packed[i] = number[i] and pack('>I4', number[i])
end
for position, i in ipairs(gone) do -- only now, so that no row of this script takes a number in use
  call('SETBIT', used, number[i], 0)
  call('HDEL', numbers, number[i])
  free_from, gone[position] = math.max(1, math.min(free_from, math.floor(number[i] / 8))), names[i]
end
send('HSET', rows, list, count)
send('HDEL', rows, gone)
send('ZADD', tombstones, dead)
if buried then
  send('ZREM', tombstones, revived)
  send('ZREM', tombstones, call('ZRANGEBYSCORE', tombstones, '-inf', '(' .. digits(oldest), 'LIMIT', 0, 200))
end

send('ZREM', cuts, section())
for _, member in ipairs(section()) do
  if call('ZADD', cuts, '0', member) == 1 and string.sub(member, 1, 1) == 'i' then
    void('') -- the next lease tells readers which index lacks a value
  end
end

for _, key in ipairs(section()) do
  local index, members = KEYS[tonumber(key)], section()
  count = 0
  for i = 1, #members do
    if members[i] ~= '' then
      list[count + 1], count = members[i] .. packed[i], count + 1
    end
  end
  send('ZREM', index, list, count)
  members, count = section(), 0
  for i = 1, #members do
    if members[i] ~= '' then
      list[count + 1], list[count + 2], count = '0', members[i] .. packed[i], count + 2
    end
  end
  send('ZADD', index, list, count)
end

-- A facet value starts as a set of row numbers, and becomes a bitmap once that is the smaller.
local function set_bits(key, members, bit)
  for i = 1, #members do
    list[4 * i - 3], list[4 * i - 2], list[4 * i - 1], list[4 * i] = 'SET', 'u1', members[i], bit
  end
  send('BITFIELD', key, list, 4 * #members)
end

local function numbers_at(positions)
  local found = {string.byte(positions, 1, -1)}
  for i = 1, #found do
    found[i] = number[found[i] + 1]
  end
  return found
end

-- While a slot migrates, Redis refuses any command on a key that this script has deleted.
local promoted = false
for _ = 1, section()[1] do
  local values, key, value, label, leaving, joining = unpack(section())
  values, key = KEYS[tonumber(values)], KEYS[tonumber(key)]
  local form, emptied = call('TYPE', key).ok, false
  if (form ~= 'none') ~= (call('HEXISTS', values, value) == 1) then
    return mark_broken()
  elseif form == 'string' then
    set_bits(key, numbers_at(leaving), '0')
    set_bits(key, numbers_at(joining), '1')
    emptied = joining == '' and call('BITPOS', key, 1) < 0
    if emptied then
      call('DEL', key)
    end
  else
    send('SADD', key, numbers_at(joining))
    local size = call('SCARD', key)
    if leaving ~= '' then
      size = size - call('SREM', key, unpack(numbers_at(leaving)))
    end
    emptied = size == 0
    if not promoted and size >= SET_MIN and size <= SET_MAX and size * 50 >= call('STRLEN', used) then
      local members = call('SMEMBERS', key)
      call('SET', key, '')
      set_bits(key, members, '1')
      promoted = true -- one per script keeps it short
    end
  end
  if joining ~= '' and form == 'none' then
    call('HSET', values, value, label)
  elseif emptied then
    call('HDEL', values, value)
  end
end

-- A total is high * BILLION + low, which stays exact where one double would not. The ranking is a
-- sorted set of scope, inverted total and group, so that it sorts by its bytes like any index.
local format, TOP = string.format, 4e15
local function rank(scope, high, low, group) -- in pieces that fit %d, which is far quicker than %f
  local inverted = TOP - high
  local rest = math.fmod(inverted, BILLION)
  return scope .. format('%07d%09d%09d', (inverted - rest) / BILLION, rest, BILLION - 1 - low) .. group
end

for _ = 1, section()[1] do
  local ranking, totals, overflowed = unpack(section())
  ranking, totals, overflowed = KEYS[tonumber(ranking)], KEYS[tonumber(totals)], tonumber(overflowed)
  local fields, scopes, groups, more, more_high, more_low = {}, section(), section(), section(), section(), section()
  for i = 1, #groups do
    fields[i] = scopes[i] .. groups[i]
  end
  local before, removed, added, kept, emptied = #fields > 0 and call('HMGET', totals, unpack(fields)), {}, {}, {}, {}
  count = 0
  for i = 1, #fields do
    local size, high, low = string.match(before[i] or '0 0 0', '(%S+) (%S+) (%S+)')
    high, low = tonumber(high), tonumber(low)
    if before[i] then
      removed[#removed + 1] = rank(scopes[i], high, low, groups[i])
    end
    size, low = size + more[i], low + more_low[i]
    high, low = high + more_high[i] + (low >= BILLION and 1 or 0), low % BILLION
    if math.abs(high) >= TOP then -- beyond what a ranking can spell: SQL answers for this board until a rebuild
      overflowed = overflowed + 1
    end
    if size > 0 then
      kept[count + 1], kept[count + 2] = fields[i], format('%d %s %d', size, high == 0 and '0' or digits(high), low)
      added[count + 1], added[count + 2], count = '0', rank(scopes[i], high, low, groups[i]), count + 2
    else
      emptied[#emptied + 1] = fields[i]
    end
  end
  send('ZREM', ranking, removed)
  send('ZADD', ranking, added)
  send('HSET', totals, kept)
  send('HDEL', totals, emptied)
  if overflowed ~= 0 then
    call('HINCRBY', totals, '', overflowed) -- rows whose amount cannot be kept
  end
end

local keys, replayed = unpack(section())
if (#names > 0 or (replayed or '') ~= '') and ARGV[6] ~= 'fill' then
  local _, version, follows = move_version()
  if keys and version then
    local journal, lease = KEYS[ARGV[5] + 1], string.match(state[7] or state[8] or '0', '%d+')
    call('ZADD', journal, version, table.concat({follows, version, generation, lease, keys, replayed}, ' '))
    send('ZREM', journal, call('ZRANGE', journal, 0, -JOURNAL_ENTRIES - 1))
    call('EXPIRE', journal, JOURNAL_SECONDS)
  end
end
if ARGV[6] ~= '' then
  call('HSET', head, step, ARGV[8])
end
if free_from ~= tonumber(state[5] or 1) then
  call('HSET', head, hint, free_from)
end
call('HDEL', head, broken)
return {'ok'}
