#!lua flags=allow-oom
--- include: checked evict
-- One step of deleting what is neither running nor dead. ARGV: a handler or 'unrouted', the
-- most to delete, an id for this call, and the time after which arrivals are spared.
-- Reply: how many it deleted.
local name, most, call_id = unpack(ARGV)
local before = tonumber(ARGV[4]) or math.huge

local function pop()
  local entry = name == UNROUTED.name and (pop_list(K.unrouted, before) or pop_list(K.sorting, before))
  if not entry then return pop_waiting(name, before) end
  charge(entry)
  return parse(entry)
end

return done(counted_once(call_id, function()
  local purged = 0
  while purged < tonumber(most) and not tired() do
    local due, state, body = pop()
    if not due then break end
    finish(name, state, body, 'purged')
    purged = purged + 1
  end
  -- A purged suspect gives up the slot that was kept for it.
  if handler_named(name) and call('EXISTS', K.ready .. name, K.delayed .. name, K.retrying .. name) > 0 then
    ring(name, now)
  end
  return purged
end))
