-- Look for row numbers in sets and bitmaps.
-- KEYS: head, then one key per probe
-- ARGV: fingerprint, generation, then per probe: its numbers (4 bytes each), and the first and the last
--       byte of a bitmap that they fall in
-- Returns: {'ok', {per probe, that stretch of the bitmap, or else the positions of the absent numbers}}
local STRETCH = 4096
local answers = {}

local function absent(key, form, packed)
  local count, args, flags, found = #packed / 4, {}, {}, {}
  for i = 1, count do
    local number = struct.unpack('>I4', packed, 4 * i - 3)
    if form == 'set' then
      args[i] = number
    else
      args[3 * i - 2], args[3 * i - 1], args[3 * i] = 'GET', 'u1', number
    end
  end
  if form == 'set' or form == 'string' then
    flags = call(form == 'set' and 'SMISMEMBER' or 'BITFIELD_RO', key, unpack(args))
  end
  for i = 1, count do
    found[#found + 1] = flags[i] ~= 1 and i - 1 or nil
  end
  return found
end

for probe = 1, #KEYS - 1 do
  local key, packed, first, last = KEYS[probe + 1], unpack(ARGV, 3 * probe, 3 * probe + 2)
  local form = call('TYPE', key).ok
  if form == 'string' and last - first < STRETCH then
    answers[probe] = call('GETRANGE', key, first, last)
  else
    answers[probe] = absent(key, form, packed)
  end
end
return {'ok', answers}
