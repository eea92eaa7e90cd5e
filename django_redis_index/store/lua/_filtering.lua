-- Put in front of the scripts that filter rows by a bitmap of conditions.
-- KEYS: head, rows, used, numbers, the indexes, scratch keys, the keys of facet values
-- ARGV: fingerprint, generation, MAX_LAG, number of fixed keys, the plan as JSON, then the bytes that the
--       plan names by their position in ARGV. `searching.py` describes the plan.
local refusal, reply = check_lease(tonumber(ARGV[4]))
if refusal then
  return refusal
end
local rows, used, numbers = KEYS[2], KEYS[3], KEYS[4]
local plan = cjson.decode(ARGV[5])
local steps, bitmap_bytes, byte, floor = plan.steps, plan.bitmap_bytes, string.byte, math.floor
local met, ranged -- the limit that a bitmap has met, as `limits.py` names it; and whether one has a range
local scratched, lost, BIT = 0, false, {[0] = 128, 64, 32, 16, 8, 4, 2, 1}

local function scratch(depth) -- emptied before the script ends, so replicas need not hear of it
  if scratched == 0 then
    pcall(redis.set_repl, redis.REPL_NONE)
    call('DEL', KEYS[plan.scratch + 1]) -- after any write, a full Redis lets the script go on
  end
  scratched = math.max(scratched, depth)
  return KEYS[plan.scratch + depth]
end

local function number_of(member)
  local a, b, c, d = byte(member, -4, -1)
  return ((a * 256 + b) * 256 + c) * 256 + d
end

local function measure(scan)
  if not scan.size then
    scan.size = 0
    for _, range in ipairs(scan.ranges) do
      range.size = call('ZLEXCOUNT', KEYS[scan.index], '[' .. ARGV[range[1]], '(' .. ARGV[range[2]])
      scan.size = scan.size + range.size
    end
  end
  return scan.size
end

local function slice(scan, range, offset, count)
  local index = KEYS[scan.index]
  range.first = range.first or (scan.backwards and call('ZLEXCOUNT', index, '[' .. ARGV[range[2]], '+')
    or call('ZLEXCOUNT', index, '-', '(' .. ARGV[range[1]]))
  count = math.min(count, range.size - offset)
  steps = steps - count
  return call(scan.backwards and 'ZREVRANGE' or 'ZRANGE', index, range.first + offset, range.first + offset + count - 1)
end

-- Give `visit` the members that pass `test` until it returns true. Returns false if the steps ran out.
local function walk(scan, range, test, visit, chunk)
  local offset = 0
  while offset < range.size do
    if steps <= 0 then
      return false
    end
    local members = slice(scan, range, offset, math.min(chunk, 1000, steps))
    for i = 1, #members do
      if (not test or test(members[i])) and visit(members[i]) then
        return true, true
      end
    end
    offset, chunk = offset + #members, chunk * 2
  end
  return true, false
end

local function set_bits(key, members)
  for first = 1, #members, 500 do
    local fields, at = {}, 0
    for i = first, math.min(first + 499, #members) do
      fields[at + 1], fields[at + 2], fields[at + 3], fields[at + 4], at = 'SET', 'u1', members[i], '1', at + 4
    end
    call('BITFIELD', key, unpack(fields))
  end
end

local function form_of(values, key, value)
  local form = call('TYPE', key).ok
  lost = lost or (form == 'none' and call('HEXISTS', values, value) == 1)
  return form
end

local width = call('STRLEN', used)
local function combine(operator, target, keys)
  bitmap_bytes = bitmap_bytes - width * #keys
  if bitmap_bytes < 0 then
    met = 'bitmaps'
    return false
  end
  call('BITOP', operator, target, unpack(keys))
  return target
end

-- The key of a bitmap of the rows that meet `node`, or false if that costs too much.
local function bitmap_of(node, depth)
  local keys, sparse = {}, {}
  if node.all or node.any then
    for i, child in ipairs(node.all or node.any) do
      local key = bitmap_of(child, depth + i)
      -- Candidates are checked again, so a condition that costs too much can be left out.
      if not key and not (node.all and depth == 1 and not plan.scan and not plan.tally) then
        return false
      end
      keys[#keys + 1] = key or nil
    end
    return #keys > 0 and combine(node.all and 'AND' or 'OR', scratch(depth), keys)
  elseif node.but then
    local key = bitmap_of(node.but, depth)
    return key and combine('XOR', scratch(depth), {key, used})
  elseif node.ranges then
    if measure(node) * 3 > steps then
      met = node.size * 3 > plan.steps and 'range' or 'ranges'
      return false
    end
    ranged = true
    for _, range in ipairs(node.ranges) do
      walk(node, range, nil, function(member) sparse[#sparse + 1] = digits(number_of(member)) end, 1000)
    end
    steps = steps - 2 * #sparse
  end
  for _, value in ipairs(node.values or {}) do
    local key = KEYS[value[1]]
    local form = form_of(KEYS[node.index], key, ARGV[value[2]])
    if form == 'string' then
      keys[#keys + 1] = key
    elseif form == 'set' then
      local cost = 2 * call('SCARD', key)
      if cost > steps then
        met = ranged and 'ranges' or 'sets'
        return false
      end
      steps = steps - cost
      for _, number in ipairs(call('SMEMBERS', key)) do
        sparse[#sparse + 1] = number
      end
    end
  end
  if #keys == 1 and #sparse == 0 then
    return keys[1]
  end
  local target = scratch(depth)
  call('DEL', target)
  if #keys > 0 and not combine('OR', target, keys) then
    return false
  end
  set_bits(target, sparse)
  return target
end

local function tester(key, expected)
  if width > 131072 or width > expected * 1000 then -- copying it would cost more than asking bit by bit
    return function(member)
      steps = steps - 1
      return call('GETBIT', key, digits(number_of(member))) == 1
    end
  end
  local bits = call('GET', key) or ''
  return function(member)
    local a, b, c, d = byte(member, -4, -1)
    local mask = BIT[d % 8]
    return (byte(bits, ((a * 256 + b) * 256 + c) * 32 + floor(d / 8) + 1) or 0) % (2 * mask) >= mask
  end
end

local function answer(kind, value)
  reply[3], reply[4] = kind, value
  return reply
end

local function answer_rows(kind, members, skipped)
  for i = 1, #members do
    members[i] = name_of(members[i])
  end
  return with_rows(answer(kind, skipped or 0), rows, members, true)
end

local function candidates_in_bitmap(bitmap, matches)
  local found, from = {}, 0
  while #found < matches do
    from = floor(call('BITPOS', bitmap, '1', from) / 8)
    local bits = call('GETRANGE', bitmap, from, from + 15)
    for at = 1, #bits do
      local value = byte(bits, at)
      for bit = 0, value > 0 and 7 or -1 do
        found[#found + 1] = value % (2 * BIT[bit]) >= BIT[bit] and digits((from + at - 1) * 8 + bit) or nil
      end
    end
    from = from + 16
  end
  for i, name in ipairs(matches > 0 and call('HMGET', numbers, unpack(found)) or {}) do
    found[i] = name or found[i]
  end
  return with_rows(answer('candidates', 0), rows, found, true)
end

local function finish(result)
  if scratched > 0 then
    call('DEL', unpack(KEYS, plan.scratch + 1, plan.scratch + scratched))
    pcall(redis.set_repl, redis.REPL_ALL)
  end
  return lost and mark_broken() or result
end
