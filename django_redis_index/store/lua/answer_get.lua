-- A cached answer, if it was given under these versions.
-- KEYS: a shard's newer and older hash    ARGV: the query's digest, the versions' digest, a label
-- Returns: the rows; or all of an answer that starts with the label, as it names its versions itself; or ''
local found = call('HGET', KEYS[1], ARGV[1]) or call('HGET', KEYS[2], ARGV[1]) or ''
local start = string.sub(found, 1, #ARGV[2])
return start == ARGV[2] and string.sub(found, #start + 1) or start == ARGV[3] and found or ''
