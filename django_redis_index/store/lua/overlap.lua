-- How many rows have all of some facet values. `search.lua` can count them too, at twice the time.
-- KEYS: head, each value's index, each value's key, a scratch key
-- ARGV: fingerprint, generation, MAX_LAG, most steps, most bytes of bitmaps, each value
-- Returns: {lease mostly spent, the lease, count}
local wanted = #ARGV - 5
local refusal, reply = check_lease(1 + wanted)
if refusal then
  return refusal
end
local bitmaps, sets, smallest, size = {}, {}, nil, nil
for i = 1, wanted do
  local key = KEYS[1 + wanted + i]
  local form = call('TYPE', key).ok
  if form == 'string' then
    bitmaps[#bitmaps + 1] = key
  elseif form == 'set' then
    local own = call('SCARD', key)
    sets[#sets + 1] = key
    if not size or own < size then
      smallest, size = key, own
    end
  elseif call('HEXISTS', KEYS[1 + i], ARGV[5 + i]) == 1 then
    return mark_broken()
  else
    reply[3] = 0
    return reply
  end
end

if not smallest and call('STRLEN', bitmaps[1]) * wanted > tonumber(ARGV[5]) then
  return {'limit', 'bitmaps'}
elseif smallest and size * (wanted - 1) * 2 > tonumber(ARGV[4]) then
  return {'limit', 'steps'}
elseif wanted == 1 then
  reply[3] = size or call('BITCOUNT', bitmaps[1])
elseif smallest then
  reply[3] = 0
  for _, number in ipairs(#sets > 1 and call('SINTER', unpack(sets)) or call('SMEMBERS', smallest)) do
    local found = 1
    for _, bitmap in ipairs(bitmaps) do
      found = found == 1 and call('GETBIT', bitmap, number) or 0
    end
    reply[3] = reply[3] + found
  end
else
  local scratch = KEYS[#KEYS] -- emptied before the script ends, so replicas need not hear of it
  pcall(redis.set_repl, redis.REPL_NONE)
  call('DEL', scratch) -- after any write, a full Redis lets the script go on
  call('BITOP', 'AND', scratch, unpack(bitmaps))
  reply[3] = call('BITCOUNT', scratch)
  call('DEL', scratch)
end
return reply
