-- Set fields of the ledger's hashes. A full Redis takes them too, since that is when a copy must go.
-- KEYS: hashes    ARGV: seconds to keep them, then for each the JSON of {field: text, or '' to remove it}
for at, key in ipairs(KEYS) do
  for field, text in pairs(cjson.decode(ARGV[at + 1])) do
    call('HDEL', key, field) -- after any write, a full Redis lets the script go on
    if text ~= '' then
      call('HSET', key, field, text)
    end
  end
  call('EXPIRE', key, ARGV[1])
end
return {'ok'}
