#!lua flags=allow-oom
--- include: format transaction emptying splitting series_closing
-- One step of deleting what is neither running nor dead. ARGV: a handler or 'unrouted', the most to
-- delete, an id for this call, the time after which arrivals are spared, and optionally a tenant. Refs of
-- that one's delayed and retrying events may follow.
-- Reply: how many it deleted.
local id, most, call_id = queue_id_of(ARGV[1]), tonumber(ARGV[2]), ARGV[3]
local before, tenant = tonumber(ARGV[4]) or math.huge, ARGV[5]
local refs = {unpack(ARGV, 6)}

local function pop_next()
  while refs[1] do
    local ref = table.remove(refs, 1)
    local entry = remove_retry(id, ref) or remove_timed(K.delayed .. id, ref)
    if entry then return taken_out(id, entry) end
  end
  return pop_waiting(id, before, tenant) -- what waited behind those would run before the next step
end

return transaction(function()
  return counted_once(call_id, function()
    close_series(id)
    local purged = 0
    while purged < most and not (over_budget() and purged > 0) do
      local due, state, body = pop_next()
      if due == nil then break end
      local former = due and (queue_with(id) or {}).splitting and former_queue_of(queue_with(id), state, body)
      if former then
        admit(former, due, state, body)
        note_move(id, former, due > now and 'delayed' or 'waiting', due, state, body)
      elseif due then
        finish(id, due, state, body, 'purged')
        purged = purged + 1
      end
    end
    -- One purged from quarantine gives up the slot that was kept for it.
    if queue_with(id) and call('EXISTS', K.ready .. id, K.tenants .. id, K.delayed .. id, K.retrying .. id) > 0 then
      notify(id, now)
    end
    return purged
  end)
end)
