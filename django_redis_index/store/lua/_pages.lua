-- Put in front of the scripts of the page cache, after _budget.
-- KEYS: a shard's newer and older hash, its table of misses, its turns
-- ARGV start with the number of slots in that table. A field's value starts with the 16 digits of its expiry.
local misses, turns, slots, time = KEYS[3], KEYS[4], tonumber(ARGV[1]), now()
local ONCE, AGAIN, UNSTORABLE, DIGITS = '1', '2', 'x', 16

local function fetch(field)
  local found = call('HGET', newer, field) or call('HGET', older, field)
  return found and (tonumber(string.sub(found, 1, DIGITS)) or 0) > time and found
end

-- The table has a fixed size. A slot holds three bytes of the last key that fell on it, and that key's state.
local function slot_of(key)
  local high, middle, low = string.byte(key, 2, 4)
  return (high * 65536 + middle * 256 + low) % slots * 4, string.sub(key, 5, 7)
end

local function state_of(key)
  local at, mark = slot_of(key)
  local slot = call('GETRANGE', misses, at, at + 3)
  return string.sub(slot, 1, 3) == mark and string.sub(slot, 4)
end

local function set_state(key, state)
  if call('EXISTS', misses) == 0 then
    if not has_room(slots * 4) or type(redis.pcall('SETRANGE', misses, slots * 4 - 1, '\0')) == 'table' then
      return
    end
    call('EXPIRE', misses, 86400)
  end
  local at, mark = slot_of(key)
  redis.pcall('SETRANGE', misses, at, mark .. state)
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

