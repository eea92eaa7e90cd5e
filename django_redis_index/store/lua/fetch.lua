-- Rows by name. With no name, this only checks the lease.
-- KEYS: head, rows    ARGV: fingerprint, generation, MAX_LAG, names
-- Returns: {lease mostly spent, the lease, rows}
local refusal, reply = check_lease()
reply = refusal or with_rows(reply, KEYS[2], {unpack(ARGV, 4)}, false)
return reply[3] == '[]' and not keys_exist(2) and mark_broken() or reply
