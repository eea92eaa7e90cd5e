-- Put in front of the scripts of the page cache, after _budget.
-- KEYS: a shard's newer and older hash, its table of misses, its turns
-- ARGV start with the number of slots in that table. A field's value starts with the 16 digits of its expiry.
local misses, turns, slots, time = KEYS[3], KEYS[4], tonumber(ARGV[1]), now()
local ONCE, AGAIN, UNSTORABLE, DIGITS = 1, 2, 3, 16

local function fetch(field)
  local found = call('HGET', newer, field) or call('HGET', older, field)
  return found and (tonumber(string.sub(found, 1, DIGITS)) or 0) > time and found
end

local function starts_with(page, start)
  return string.sub(page, DIGITS + 1, DIGITS + #start) == start
end

-- The table has a fixed size. A slot holds 24 bits of the last key that fell on it, and that key's state.
local function slot_of(key)
  local a, b, c, d, e, f = string.byte(key, 2, 7)
  return '#' .. (a * 65536 + b * 256 + c) % slots, (d * 65536 + e * 256 + f) * 256
end

local function state_of(key)
  local at, mark = slot_of(key)
  local state = call('BITFIELD_RO', misses, 'GET', 'u32', at)[1] - mark
  return state >= ONCE and state <= UNSTORABLE and state
end

local function set_state(key, state)
  if call('EXISTS', misses) == 0 then
    if not has_room(slots * 4) or redis.pcall('BITFIELD', misses, 'SET', 'u32', '#' .. slots - 1, 0).err then
      return
    end
    call('EXPIRE', misses, 86400)
  end
  local at, mark = slot_of(key)
  redis.pcall('BITFIELD', misses, 'SET', 'u32', at, digits(mark + state))
end

-- Returns {'turn' or 'busy', when that turn runs out}, or {'free'} if it is no use to wait for each other.
local function take_turn(key, milliseconds)
  local state = state_of(key)
  if state == UNSTORABLE then
    return {'free'}
  elseif state ~= AGAIN then
    set_state(key, state and AGAIN or ONCE)
  end
  local held, ends = call('ZSCORE', turns, key), digits(time + milliseconds * 1000)
  if held and tonumber(held) > time then
    return {'busy', digits(held)}
  elseif type(redis.pcall('ZADD', turns, ends, key)) == 'table' then -- Redis is full
    return {'free'}
  end
  call('ZREMRANGEBYSCORE', turns, '-inf', digits(time))
  call('PEXPIRE', turns, milliseconds)
  return {'turn', ends}
end

local function end_turn(key, ends)
  if ends ~= '' and tonumber(call('ZSCORE', turns, key) or 0) == tonumber(ends) then
    call('ZREM', turns, key)
  end
end

