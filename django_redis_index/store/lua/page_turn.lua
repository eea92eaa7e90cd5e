-- The turn to check or render a page that is stored.
-- ARGV: slots, its key, the milliseconds of a turn    Returns: what take_turn() does
return take_turn(ARGV[2], ARGV[3])
