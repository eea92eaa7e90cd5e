-- Take the first comparison of a shape. The list starts anew when it expires.
-- KEYS: the shapes that were compared    ARGV: a shape and its source, the most shapes, seconds to keep them
-- Returns: 1 if nobody had taken it
local count = call('HLEN', KEYS[1])
if count >= tonumber(ARGV[2]) then
  return 0
end
local is_first = call('HSETNX', KEYS[1], ARGV[1], '')
if count == 0 then
  call('EXPIRE', KEYS[1], ARGV[3])
end
return is_first
