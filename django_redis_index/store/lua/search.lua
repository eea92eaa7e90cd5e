-- Any other query. It tries, in this order, to answer from a scan of one index, filtered by a bitmap of
-- the other conditions; and to return a few candidate rows, which the caller filters and sorts.
-- Returns: {lease mostly spent, the lease, 'count' | 'page' | 'ties' | 'candidates' | 'tally', ...}
--          or {'limit', its name, 1 if a scan in the wanted order would have filled the page}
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
  local found, before, tie, within, done = {}, 0, nil, true, false
  for _, range in ipairs(scan.ranges) do
    within, done = walk(scan, range, test, function(member)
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
      break
    end
  end
  if #found > plan.few + plan.limit then
    met = 'ties'
    return nil
  end
  return within and found, before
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
      met = not plan.scan and #found > plan.few and 'candidates' or met or 'steps'
      return nil
    end
  end
  return answer_rows('candidates', found)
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
      return {'limit', met}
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
    return (bitmap or not plan.filter) and tally(bitmap or used) or {'limit', met}
  end
  local matches = bitmap and call('BITCOUNT', bitmap)
  local spare = met and 0 or bitmap and steps or steps - 3 * (smallest and smallest.size or 0)
  local result = bitmap and plan.scan and from_scan(plan.scan, bitmap, matches)
  if result then
    return result
  end
  steps = math.max(steps, plan.few + 1)
  if smallest and smallest.size <= math.min(plan.few, (matches or math.huge) * 8) then
    result = candidates_in_ranges(smallest, bitmap)
  end
  result = result or bitmap and matches <= plan.few and candidates_in_bitmap(bitmap, matches)
    or bitmap and smallest and smallest.size <= steps and candidates_in_ranges(smallest, bitmap)
  if result then
    return result
  end
  -- Twice the entries that such a scan is expected to take, since matches are not evenly spread.
  local needed = 2 * (plan.offset + plan.limit) * call('HLEN', rows) / (matches or smallest and smallest.size or 1)
  local dense = not plan.scan and plan.limit > 0 and needed <= spare
  return {'limit', met or plan.scan and 'steps' or 'candidates', dense and 1 or 0}
end

return finish(search())
