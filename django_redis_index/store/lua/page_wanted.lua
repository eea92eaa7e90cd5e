-- Whether a page that has been rendered was missed twice. If not, its turn ends.
-- ARGV: slots, the key of the turn, its end or ''
-- Returns: 'wanted', 'first', or 'full'
local state = state_of(ARGV[2])
if state and state ~= ONCE then
  return 'wanted'
end
end_turn(ARGV[2], ARGV[3])
return (state or has_room(slots * 4)) and 'first' or 'full'
