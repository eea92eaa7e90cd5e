-- The writes that a table's journal has after some version, and the state of its head.
-- KEYS: head, journal    ARGV: fingerprint, that version
-- Returns: {version, the versions since the last write, lease, server, entries}
local state = call('HMGET', head, 'version', 'idle', 'lease:' .. fingerprint)
return {state[1] or '0', state[2] or '', state[3] or '', run_id(),
  call('ZRANGEBYSCORE', KEYS[2], '(' .. ARGV[2], '+inf')}
