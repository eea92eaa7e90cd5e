-- Cache an answer.
-- KEYS: a shard's newer and older hash
-- ARGV: the query's digest, the versions' digest and the rows, the bytes for one hash, seconds to live
-- Returns: 1 if it was stored
if not has_room(#ARGV[2]) then
  return 0
end
put(ARGV[1], ARGV[2], ARGV[3], ARGV[4])
return 1
