-- The turn to check or render a page that is stored.
-- ARGV: slots, its key, the milliseconds of a turn, what the page that the caller has fetched starts with
-- Returns: what take_turn() does. A caller whose page has been replaced meanwhile is to look again.
local page = fetch(ARGV[2])
if page and not starts_with(page, ARGV[4]) then
  return {'busy', 'replaced'}
end
return take_turn(ARGV[2], ARGV[3])
