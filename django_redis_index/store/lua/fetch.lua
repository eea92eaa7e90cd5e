-- Rows by name. With no name, this only checks the lease.
-- KEYS: head, rows    ARGV: fingerprint, generation, MAX_LAG, names
-- Returns: {lease half spent, the lease, rows}
local refusal, reply = admit(2)
return refusal or with_rows(reply, KEYS[2], {unpack(ARGV, 4)}, false)
