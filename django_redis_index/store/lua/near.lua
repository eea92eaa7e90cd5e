-- The rows that are nearest to a centre and pass the filter. It takes cells and places from one queue, nearest
-- first, and splits a cell that has many places. `geo.py` describes the members.
-- Returns: {lease mostly spent, the lease, 'near', metres within which no row is missing or -1, rows}
local LETTERS, STEPS, FIRST, DIAMETER, SLACK = 10, 2 ^ 32, 65, 12742017.6, 2
local sin, cos, min, max, pi = math.sin, math.cos, math.min, math.max, math.pi
local index, north, east = KEYS[plan.sources[1].index], math.rad(plan.centre[1]), math.rad(plan.centre[2])
local cos_north = cos(north)

local function metres(latitude, across)
  local h = sin((latitude - north) / 2) ^ 2 + cos_north * cos(latitude) * sin(across / 2) ^ 2
  return DIAMETER * math.asin(min(1, math.sqrt(max(0, h))))
end

-- To the nearest point of a cell, which is `height` tall and twice as wide.
local function metres_to_cell(south, west, height)
  local across = max(0, math.abs((east - west - height + pi) % (2 * pi) - pi) - height)
  if across > pi / 2 then -- along that meridian, the distance is least at one end
    return min(metres(south, across), metres(south + height, across))
  end
  local closest = math.atan2(sin(north), cos_north * cos(across))
  return metres(max(south, min(south + height, closest)), across)
end

local far, item, size = {}, {}, 0 -- a binary heap

local function push(distance, value)
  local at = size + 1
  while at > 1 and far[floor(at / 2)] > distance do
    local parent = floor(at / 2)
    far[at], item[at], at = far[parent], item[parent], parent
  end
  far[at], item[at], size = distance, value, size + 1
end

local function pop()
  local distance, value, moved, moved_value, at = far[1], item[1], far[size], item[size], 1
  size = size - 1
  while 2 * at <= size do
    local child = 2 * at + (2 * at < size and far[2 * at + 1] < far[2 * at] and 1 or 0)
    if far[child] >= moved then
      break
    end
    far[at], item[at], at = far[child], item[child], child
  end
  far[at], item[at] = moved, moved_value
  return distance, value
end

local function open(cell, test, crowded)
  local name, south, west, height = cell[1], cell[2], cell[3], cell[4] / 4
  local count = name == '' and math.huge or call('ZLEXCOUNT', index, '[' .. name, '(' .. name .. '\255')
  if count > crowded and #name < LETTERS then
    for part = 0, 15 do
      local bottom, left = south + floor(part / 4) * height, west + part % 4 * 2 * height
      push(metres_to_cell(bottom, left, height), {name .. string.char(FIRST + part), bottom, left, height})
    end
    count = 32
  elseif count > 0 and count <= steps then
    for _, member in ipairs(call('ZRANGEBYLEX', index, '[' .. name, '(' .. name .. '\255')) do
      if not test or test(member) then
        local up, across = struct.unpack('>I4I4', member, LETTERS + 1)
        push(metres((up / STEPS - 0.5) * pi, (across / STEPS - 0.5) * 2 * pi - east), member)
      end
    end
  end
  steps = steps - count - 3
end

local function nearest()
  local bitmap = plan.filter and bitmap_of(plan.filter, 1)
  local matches, total = bitmap and call('BITCOUNT', bitmap), call('HLEN', rows)
  if matches and matches <= plan.few and matches * matches < plan.limit * total / 4 then
    return candidates_in_bitmap(bitmap, matches)
  end
  local test = bitmap and tester(bitmap, plan.limit * total / max(1, matches))
  local found, reach = {}, plan.metres + SLACK
  push(0, {'', -pi / 2, -pi, pi})
  while size > 0 and far[1] <= reach do
    local distance, value = pop()
    if type(value) == 'table' then
      open(value, test, min(256, 24 * total / max(1, matches or total)))
    else
      found[#found + 1] = value
      reach = #found == plan.limit and min(reach, distance + 2 * SLACK) or reach
    end
    if steps < 0 or #found > plan.few + plan.limit then
      return matches and matches <= plan.few and candidates_in_bitmap(bitmap, matches)
        or {'limit', steps < 0 and 'near' or 'crowd'}
    end
  end
  return answer_rows('near', found, (size == 0 or far[1] > plan.metres + SLACK) and -1 or floor(far[1] - SLACK / 2))
end

return finish(nearest())
