-- Step 3 of a sync, and the only writer of rows: rows, indexes, scores and the cursor move together.
-- KEYS: the generation's fixed keys, then the keys of the facet values that change
-- ARGV: fingerprint, generation, ticket, server, number of fixed keys,
--       'cursor', 'fill' or '', with the value it must have and the value it gets, then sections.
--       A section is a count and that many values; `writing.py` lists them.
-- Returns: {'ok'}; {'changed', {position, stored row or '', its ticket, ...}}; or {why not}
local TICKET_AGE, SET_MIN, SET_MAX, BILLION = 60000000, 256, 2048, 1000000000
local rows, tombstones, used, numbers = KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local ticket, step, at = ARGV[3], ARGV[6] .. ':' .. generation, 8
local broken, hint = 'broken:' .. generation, 'hint:' .. generation

local function section()
  local count = tonumber(ARGV[at + 1])
  at = at + 1 + count
  return {unpack(ARGV, at - count + 1, at)}
end

local function send(command, key, values) -- in even pieces, below the limit of unpack()
  for first = 1, #values, 2000 do
    call(command, key, unpack(values, first, math.min(first + 1999, #values)))
  end
end

local state = call('HMGET', head, 'cursor:' .. generation, broken, 'ticket', step, hint)
if not state[1] or state[2] then
  return {'broken'}
elseif not whole(tonumber(ARGV[5])) then
  return lose()
end
local newest = tonumber(state[3] or 0) -- a ticket above it was given out in a past that Redis has lost
local oldest = newest - TICKET_AGE -- tombstones older than this may be gone
if tonumber(ticket) < oldest or tonumber(ticket) > newest or ARGV[4] ~= server() then
  return {'expired'}
elseif ARGV[6] ~= '' and state[4] ~= ARGV[7] then
  return {'overtaken'}
end

local names, expected, bodies = section(), section(), section()
local number, changed = {}, {}
if #names > 0 then
  local stored = call('HMGET', rows, unpack(names))
  local deaths = call('ZCARD', tombstones) > 1 and call('ZMSCORE', tombstones, unpack(names)) or {}
  for i = 1, #names do
    local held = ''
    if stored[i] then
      held, number[i] = string.match(string.sub(stored[i], -30), ',(%d+),(%d+)%]$')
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

-- Rows have dense numbers, for bitmaps. Where it can, a row takes its own pk, which needs no lookup.
local free_from, roomy = tonumber(state[5] or 0), 4 * call('HLEN', rows) + 65536
local function take_number(name)
  local own = tonumber(string.match(name, '^%d+$'))
  if own and own < roomy and call('SETBIT', used, name, 1) == 0 then
    return name
  end
  local free = math.max(call('BITPOS', used, 0, free_from), free_from * 8)
  free_from = math.floor(free / 8)
  call('SETBIT', used, free, 1)
  call('HSET', numbers, free, name)
  return digits(free)
end

local kept, gone, dead, revived, packed = {}, {}, {}, {}, {}
for i, name in ipairs(names) do
  if bodies[i] ~= '' then
    if not number[i] then
      number[i], revived[#revived + 1] = take_number(name), name
    end
    local count = #kept
    kept[count + 1], kept[count + 2] = name, bodies[i] .. ticket .. ',' .. number[i] .. ']'
  else
    local count = #dead
    dead[count + 1], dead[count + 2] = ticket, name
    gone[#gone + 1] = number[i] and i
  end
  packed[i] = number[i] and struct.pack('>I4', tonumber(number[i]))
end
for position, i in ipairs(gone) do -- only now, so that no row of this script takes a number in use
  call('SETBIT', used, number[i], 0)
  call('HDEL', numbers, number[i])
  free_from, gone[position] = math.min(free_from, math.floor(number[i] / 8)), names[i]
end
send('HSET', rows, kept)
send('HDEL', rows, gone)
send('ZADD', tombstones, dead)
if call('ZCARD', tombstones) > 1 then
  send('ZREM', tombstones, revived)
  send('ZREM', tombstones, call('ZRANGEBYSCORE', tombstones, '-inf', '(' .. digits(oldest), 'LIMIT', 0, 200))
end

for _, key in ipairs(section()) do
  local index, removed, added = KEYS[tonumber(key)], {}, {}
  for i, member in ipairs(section()) do
    removed[#removed + 1] = member ~= '' and member .. packed[i] or nil
  end
  local count = 0
  for i, member in ipairs(section()) do
    if member ~= '' then
      added[count + 1], added[count + 2], count = '0', member .. packed[i], count + 2
    end
  end
  send('ZREM', index, removed)
  send('ZADD', index, added)
end

-- A facet value starts as a set of row numbers, and becomes a bitmap once that is the smaller.
local function set_bits(key, members, bit)
  local fields = {}
  for i, member in ipairs(members) do
    fields[4 * i - 3], fields[4 * i - 2], fields[4 * i - 1], fields[4 * i] = 'SET', 'u1', member, bit
  end
  send('BITFIELD', key, fields)
end

local function numbers_at(positions)
  local found = {string.byte(positions, 1, -1)}
  for i, position in ipairs(found) do
    found[i] = number[position + 1]
  end
  return found
end

local promoted = false
for _ = 1, section()[1] do
  local values, key, value, label, leaving, joining = unpack(section())
  values, key = KEYS[tonumber(values)], KEYS[tonumber(key)]
  local form = call('TYPE', key).ok
  if (form ~= 'none') ~= (call('HEXISTS', values, value) == 1) then
    return lose()
  elseif form == 'string' then
    set_bits(key, numbers_at(leaving), '0')
    set_bits(key, numbers_at(joining), '1')
    if joining == '' and call('BITPOS', key, 1) < 0 then
      call('DEL', key)
    end
  else
    send('SREM', key, numbers_at(leaving))
    send('SADD', key, numbers_at(joining))
    local size = call('SCARD', key)
    if not promoted and size >= SET_MIN and size <= SET_MAX and size * 50 >= call('STRLEN', used) then
      local members = call('SMEMBERS', key)
      call('UNLINK', key)
      set_bits(key, members, '1')
      promoted = true -- one per script keeps it short
    end
  end
  if joining ~= '' and form == 'none' then
    call('HSET', values, value, label)
  elseif joining == '' and call('EXISTS', key) == 0 then
    call('HDEL', values, value)
  end
end

-- A total is high * BILLION + low, which stays exact where one double would not. The ranking is a
-- sorted set of scope, inverted total and group, so that it sorts by its bytes like any index.
local function rank(scope, high, low, group)
  return scope .. string.format('%016.0f%09.0f', 4e15 - high, BILLION - 1 - low) .. group
end

for _ = 1, section()[1] do
  local board = section()
  local ranking, totals = KEYS[tonumber(board[1])], KEYS[tonumber(board[2])]
  if board[3] ~= '0' then
    call('HINCRBY', totals, '', board[3]) -- rows whose amount cannot be kept
  end
  for _ = 1, board[4] do
    local scope, group, more, more_high, more_low = unpack(section())
    local count, high, low = string.match(call('HGET', totals, scope .. group) or '0 0 0', '(%S+) (%S+) (%S+)')
    if count ~= '0' then
      call('ZREM', ranking, rank(scope, high, low, group))
    end
    count, low = count + more, low + more_low
    high, low = high + more_high + math.floor(low / BILLION), low % BILLION
    if count > 0 then
      call('HSET', totals, scope .. group, string.format('%.0f %.0f %.0f', count, high, low))
      call('ZADD', ranking, '0', rank(scope, high, low, group))
    else
      call('HDEL', totals, scope .. group)
    end
  end
end

if ARGV[6] ~= '' then
  call('HSET', head, step, ARGV[8])
end
if free_from ~= tonumber(state[5] or 0) then
  call('HSET', head, hint, free_from)
end
call('HDEL', head, broken)
return {'ok'}
