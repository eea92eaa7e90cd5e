-- Void leases. A writer whose commit we cannot see also holds off new ones, until it lets go.
-- KEYS: head, holds    ARGV: fingerprint, fingerprint to spare, holder or '', milliseconds to hold,
--       '1' to spare it only while it holds no rows
-- Returns: the most partitions that a voided fingerprint has
local holds, holder, milliseconds = KEYS[2], ARGV[3], tonumber(ARGV[4])
local has_rows = ARGV[5] == '1' and string.sub(call('HGET', head, 'live:' .. ARGV[2]) or '', 1, 1) ~= 'w'
local widest = void(has_rows and '' or ARGV[2], ARGV[2] ~= '' and ARGV[5] ~= '1')
if milliseconds > 0 and widest > 0 then
  call('ZADD', holds, digits(now() + milliseconds * 1000), holder)
  call('ZREMRANGEBYSCORE', holds, '-inf', digits(now()))
elseif holder ~= '' then
  call('ZREM', holds, holder)
end
return widest
