-- End generations of a cache group. While one is held, nothing under it is served or stored.
-- KEYS: the generations    ARGV: for how many milliseconds to hold them, or 0
local hold, HELD = ARGV[1], '!'
for _, key in ipairs(KEYS) do
  if call('GET', key) ~= HELD then
    call('DEL', key) -- before any SET, because a full Redis still takes this
  end
  if hold ~= '0' then
    call('SET', key, HELD, 'PX', hold)
  end
end
return 1
