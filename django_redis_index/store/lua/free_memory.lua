-- What the server that holds a partition says about its memory.
-- KEYS: head    Returns: the lines of INFO that `free_memory.py` needs; none where INFO is forbidden
local found = {}
for section, names in pairs({
  memory = {'maxmemory', 'maxmemory_policy', 'used_memory', 'mem_not_counted_for_evict', 'lazyfree_pending_objects'},
  stats = {'evicted_keys'},
}) do
  local info = redis.pcall('INFO', section)
  for _, name in ipairs(type(info) == 'string' and names or {}) do
    found[#found + 1] = string.match(info, '\n(' .. name .. ':%S+)')
  end
end
return found
