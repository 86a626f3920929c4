#!lua flags=allow-oom
--- include: checked finish
-- Removes an event that is still delayed. ARGV: its id as JSON, and an id for this call.
-- Reply: the number of deliveries removed.
local id, call_id = unpack(ARGV)
return done(counted_once(call_id, function()
  local names, removed = call('HKEYS', K.handlers), 0
  table.insert(names, UNROUTED.name)
  for _, name in ipairs(names) do
    local shelf = K.delayed .. name
    for _, ref in ipairs(refs_of(shelf, id)) do
      if tonumber(call('ZSCORE', shelf, ref)) > now then
        local _, state, body = parse(unshelve(shelf, ref))
        finish(name, state, body, 'purged')
        removed = removed + 1
      end
    end
  end
  return removed
end))
