-- Any other query. It tries, in this order, to answer from a scan of one index, filtered by a bitmap of
-- the other conditions; and to return a few candidate rows, which the caller filters and sorts.
-- KEYS: head, rows, used, numbers, the indexes, scratch keys, the keys of facet values
-- ARGV: fingerprint, generation, MAX_LAG, number of fixed keys, the plan as JSON, then the bytes that the
--       plan names by their position in ARGV. `searching.py` describes the plan.
-- Returns: {lease mostly spent, the lease, 'count' | 'page' | 'ties' | 'candidates' | 'tally', ...}
local refusal, reply = admit(tonumber(ARGV[4]))
if refusal then
  return refusal
end
local rows, used, numbers = KEYS[2], KEYS[3], KEYS[4]
local plan = cjson.decode(ARGV[5])
local steps, bitmap_bytes, byte, floor = plan.steps, plan.bitmap_bytes, string.byte, math.floor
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
  return bitmap_bytes >= 0 and call('BITOP', operator, target, unpack(keys)) and target
end

-- The key of a bitmap of the rows that meet `node`, or false if that costs too much.
local function bitmap_of(node, depth)
  local keys, sparse = {}, {}
  if node.all or node.any then
    for i, child in ipairs(node.all or node.any) do
      keys[i] = bitmap_of(child, depth + i)
      if not keys[i] then
        return false
      end
    end
    return combine(node.all and 'AND' or 'OR', scratch(depth), keys)
  elseif node.but then
    local key = bitmap_of(node.but, depth)
    return key and combine('XOR', scratch(depth), {key, used})
  elseif node.ranges then
    if measure(node) * 3 > steps then
      return false
    end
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

local function page(scan, test, chunk)
  local found, skip = {}, plan.offset
  for _, range in ipairs(scan.ranges) do
    if #found == plan.limit then
      break
    elseif test then
      local within = walk(scan, range, test, function(member)
        skip = skip - 1
        found[#found + 1] = skip < 0 and member or nil
        return #found == plan.limit
      end, chunk)
      if not within then
        return nil
      end
    elseif skip < range.size then
      for _, member in ipairs(slice(scan, range, skip, plan.limit - #found)) do
        found[#found + 1] = member
      end
      skip = 0
    else
      skip = skip - range.size
    end
  end
  return found
end

-- Ranges that each have their own prefix. Lua compares by locale, so a sorted set does the merging.
local function merged_page(scan, test, chunk)
  local need, merged = plan.offset + plan.limit, scratch(plan.depth)
  for _, range in ipairs(scan.ranges) do
    local tails = {}
    local within = walk(scan, range, test, function(member)
      tails[#tails + 1] = '0'
      tails[#tails + 1] = string.sub(member, range[3] + 1)
      return #tails == 2 * need
    end, test and chunk or need)
    steps = steps - #tails
    if not within or steps < 0 then
      return nil
    elseif #tails > 0 then
      call('ZADD', merged, unpack(tails))
    end
  end
  return call(scan.backwards and 'ZREVRANGE' or 'ZRANGE', merged, plan.offset, need - 1)
end

-- The index orders the rows but not their ties. Return whole ties, and how many rows come before them.
local function page_with_ties(scan, test, chunk)
  local found, before, tie = {}, 0, nil
  for _, range in ipairs(scan.ranges) do
    local within, done = walk(scan, range, test, function(member)
      -- Cut off the pk. Its key is a UUID's 17 bytes, or an integer's sign and the digits of its name.
      local name = name_of(member)
      local values = string.sub(member, 1, -7 - #name - (byte(name) == 34 and 17 or byte(name) == 45 and #name or 1))
      if values ~= tie then
        if before + #found >= plan.offset + plan.limit then
          return true
        elseif before + #found <= plan.offset then
          found, before = {}, before + #found
        end
        tie = values
      end
      found[#found + 1] = member
    end, chunk)
    if not within or done then
      return within and #found <= plan.few + plan.limit and found, before
    end
  end
  return #found <= plan.few + plan.limit and found, before
end

local function count(scan, test)
  local total = 0
  for _, range in ipairs(scan.ranges) do
    if not walk(scan, range, test, function() total = total + 1 end, 1000) then
      return nil
    end
  end
  return total
end

local function from_scan(scan, bitmap, matches)
  local size = measure(scan)
  if plan.limit == 0 then
    local total = (not bitmap and size) or (scan.whole and matches) or (size <= steps and count(scan, tester(bitmap, size)))
    return total and answer('count', total)
  elseif plan.offset >= math.min(size, matches or size) then
    return answer_rows('page', {})
  elseif plan.unbounded and (not bitmap and size or scan.whole and matches or 0) - plan.offset >= plan.limit then
    return {'limit', 'rows'}
  end
  local need = plan.offset + plan.limit
  local expected = math.min(size, bitmap and need * (call('HLEN', rows) - 1) / matches or need)
  if bitmap and ((matches <= plan.few and matches * 12 < expected) or expected > 2 * steps) then
    return nil
  end
  local method = scan.mode == 'merge' and merged_page or scan.mode == 'ties' and page_with_ties or page
  local found, before = method(scan, bitmap and tester(bitmap, expected), floor(expected * 1.2) + 4)
  return found and answer_rows(before and 'ties' or 'page', found, before)
end

local function candidates_in_ranges(source, bitmap)
  local found, test = {}, bitmap and tester(bitmap, source.size)
  for _, range in ipairs(source.ranges) do
    if not walk(source, range, test, function(member)
      found[#found + 1] = member
      return #found > plan.few
    end, 1000) or #found > plan.few then
      return nil
    end
  end
  return answer_rows('candidates', found)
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

-- The matching rows per facet value. The caller named the values, and they must be all that there are.
local function tally(bitmap)
  local values, counts = KEYS[plan.tally.index], {}
  for i, value in ipairs(plan.tally.values) do
    if call('HEXISTS', values, ARGV[value[2]]) == 0 then
      return {'limit', 'changed'}
    end
    local key = bitmap_of({index = plan.tally.index, values = {value}}, plan.depth)
    key = key and (bitmap == used and key or combine('AND', scratch(plan.depth), {key, bitmap}))
    if not key then
      return {'limit', 'steps'}
    end
    counts[i] = call('BITCOUNT', key)
  end
  return call('HLEN', values) == #counts + 1 and answer('tally', counts) or {'limit', 'changed'}
end

local function search()
  if plan.scan and not plan.filter then
    local result = from_scan(plan.scan)
    if result then
      return result
    end
  end
  local smallest
  for _, source in ipairs(plan.sources) do
    smallest = measure(source) < (smallest and smallest.size or math.huge) and source or smallest
  end
  steps = math.max(steps, plan.few + 1)
  if smallest and smallest.size <= math.min(plan.few, 30) then
    return candidates_in_ranges(smallest)
  end
  local bitmap = plan.filter and bitmap_of(plan.filter, 1)
  if plan.tally then
    return (bitmap or not plan.filter) and tally(bitmap or used) or {'limit', 'steps'}
  end
  local matches = bitmap and call('BITCOUNT', bitmap)
  local result = bitmap and plan.scan and from_scan(plan.scan, bitmap, matches)
  if result then
    return result
  end
  steps = math.max(steps, plan.few + 1)
  if smallest and smallest.size <= math.min(plan.few, (matches or math.huge) * 8) then
    return candidates_in_ranges(smallest, bitmap)
  elseif bitmap and matches <= plan.few then
    return candidates_in_bitmap(bitmap, matches)
  end
  return bitmap and smallest and smallest.size <= steps and candidates_in_ranges(smallest, bitmap)
    or {'limit', 'steps'}
end

local result = search()
if scratched > 0 then
  call('DEL', unpack(KEYS, plan.scratch + 1, plan.scratch + scratched))
  pcall(redis.set_repl, redis.REPL_ALL)
end
return lost and lose() or result
