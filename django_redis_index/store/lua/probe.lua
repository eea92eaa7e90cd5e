-- Look for entries that should exist.
-- KEYS: head, then one key per probe
-- ARGV: fingerprint, generation, then per probe a kind, a count and that many entries
-- Returns: {'ok', {probe, position, ...}} for those that are not there, counting from 0
local absent, at, find = {}, 3, {}

function find.member(key, first, last)
  local scores = call('ZMSCORE', key, unpack(ARGV, first, last))
  return function(i) return scores[i] == '0' end
end

function find.field(key, first, last)
  local values = call('HMGET', key, unpack(ARGV, first, last))
  return function(i) return values[i] end
end

function find.owner(key, first, last) -- the entries are numbers, and then as many names
  local half = (last - first + 1) / 2
  local names = call('HMGET', key, unpack(ARGV, first, first + half - 1))
  return function(i) return i > half or (names[i] or ARGV[first + i - 1]) == ARGV[first + half + i - 1] end
end

function find.number(key, first, last)
  local form, flags = call('TYPE', key).ok, {}
  if form == 'set' then
    flags = call('SMISMEMBER', key, unpack(ARGV, first, last))
  elseif form == 'string' then
    local fields, count = {}, 0
    for i = first, last do
      fields[count + 1], fields[count + 2], fields[count + 3], count = 'GET', 'u1', ARGV[i], count + 3
    end
    flags = call('BITFIELD_RO', key, unpack(fields))
  end
  return function(i) return flags[i] == 1 end
end

for probe = 2, #KEYS do
  local count = tonumber(ARGV[at + 1])
  local present = find[ARGV[at]](KEYS[probe], at + 2, at + 1 + count)
  for i = 1, count do
    if not present(i) then
      absent[#absent + 1] = probe - 2
      absent[#absent + 1] = i - 1
    end
  end
  at = at + 2 + count
end
return {'ok', absent}
