-- A render could not be stored. Drop the page that it was to replace, and end the turn.
-- ARGV: slots, the key of the turn, its end or '', the key of that page or ''
end_turn(ARGV[2], ARGV[3])
set_state(ARGV[2], UNSTORABLE)
if ARGV[4] ~= '' then
  call('HDEL', newer, ARGV[4]) -- its bytes still count, until the hash is replaced
  call('HDEL', older, ARGV[4])
end
return 1
