-- The versions of tables, each with its lease and its news.
-- KEYS: heads    ARGV: a fingerprint for each
-- Returns: per head, 'time, notes, age of the news, its poll, age of the last that no writer told of', and where
--          there is a lease ', its age, its poll, generation version server'
local time, this, found = now(), run_id(), {}
for at, key in ipairs(KEYS) do
  local state = call('HMGET', key, 'live:' .. ARGV[at], 'lease:' .. ARGV[at], 'version', 'news', 'notes', 'untold')
  local since, granter = string.match(state[2] or '', '(%d+) (%S+)')
  local noted, poll = string.match(state[4] or '', '(%d+) (%S+)')
  if noted and tonumber(noted) > time then -- the clock has stepped back
    noted = nil
  end
  found[at] = digits(time) .. ',' .. (state[5] or '0') .. ',' .. digits(time - (noted or 0)) .. ','
    .. (poll or '-') .. ',' .. digits(math.abs(time - (state[6] or 0)))
  if state[1] and granter == this and call('HEXISTS', key, 'broken:' .. state[1]) == 0 then
    found[at] = found[at] .. ',' .. digits(time - since) .. ',' .. (string.match(state[2], '@(%x+)') or '') .. ','
      .. state[1] .. ' ' .. (state[3] or '0') .. ' ' .. this
  end
end
return found
