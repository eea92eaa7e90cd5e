local function forget(id) -- a generation's fields in the head
  call('HDEL', head, 'cursor:' .. id, 'fill:' .. id, 'signature:' .. id, 'examined:' .. id, 'broken:' .. id,
    'hint:' .. id, 'widest:' .. id, 'choice:' .. id, 'stalled:' .. id)
end
