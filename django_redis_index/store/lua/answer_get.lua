-- A cached answer, if it was given under these versions.
-- KEYS: a shard's newer and older hash    ARGV: the query's digest, the versions' digest
-- Returns: the rows, or ''
local found = call('HGET', KEYS[1], ARGV[1]) or call('HGET', KEYS[2], ARGV[1]) or ''
return string.sub(found, 1, #ARGV[2]) == ARGV[2] and string.sub(found, #ARGV[2] + 1) or ''
