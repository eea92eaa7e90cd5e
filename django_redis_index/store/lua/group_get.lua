-- An entry, unless one of its generations has changed since it was computed. A hit writes nothing.
-- ARGV: salt, lifetime, a random token
-- Returns: {stamp, value} for a hit; {stamp} for a miss; {} while the group is held
local tokens, stored = call('MGET', unpack(KEYS, 2)), call('GET', entry)
for _, token in ipairs(tokens) do
  if token == HELD then
    return {}
  end
end
for i = 1, #tokens do
  if not tokens[i] then
    tokens[i] = ARGV[3] .. digits(now()) -- with the time, a call that is sent twice repeats no token
    call('SET', KEYS[i + 1], tokens[i], 'PX', lifetime)
  end
end
local stamp = stamp_of(tokens)
if stored and string.sub(stored, 1, STAMP) == stamp then
  return {stamp, string.sub(stored, STAMP + 1)}
end
prolong_generations()
return {stamp}
