-- Note that the mirror is about to get a commit which other mirrors may lack, or take such a note back.
-- KEYS: head
-- ARGV: the poll that found the commit or '-', the time of its look, '1' if no writer has told of it;
--       or to take it back: the note, the one before
-- Returns: {the note, the one before}. A note is its time and its poll.
local before = call('HGET', head, 'news') or ''
if string.find(ARGV[1], ' ', 1, true) then
  if before == ARGV[1] then
    call('HDEL', head, 'news') -- after any write, a full Redis lets the script go on
    call('HSET', head, 'news', ARGV[2])
  end
  return {}
elseif call('HEXISTS', head, 'mirrors') == 0 then
  return {'', ''}
end
-- The poll may have missed the commit that a later note is about.
local later = tonumber(string.match(before, '%d+') or 0) > tonumber(ARGV[2])
local note = digits(now()) .. ' ' .. (later and '-' or ARGV[1])
call('HDEL', head, 'news')
call('HSET', head, 'news', note)
if ARGV[3] == '1' then
  call('HSET', head, 'untold', digits(now()))
end
call('HINCRBY', head, 'notes', 1)
return {note, before}
