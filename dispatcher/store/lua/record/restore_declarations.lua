#!lua flags=allow-oom
--- include: record/reader transaction declarations
-- The first step of a restore. It merges the recorded declarations and controls with whatever has
-- been declared since, and holds new events back until the older ones are in place.
-- ARGV[2]: the reply of declarations.lua, or '' if Redis has it still.
-- Reply: JSON {recorded queue: its id now} for those that differ, or nil if Redis has lost more.
if has_lost_writes then return nil end
local recorded, moved = ARGV[2] ~= '' and cjson.decode(ARGV[2]), {}
local CONTROLS = {'paused', 'limit', 'controlled', 'tenant_controls'}
local TIME_TO_REJOIN = 60000

-- A handler that was renamed, and has been declared afresh, has a queue under its new name.
local function restore_queue(id, was)
  local present = queue_with(id) or not was.merged_into and queue_with(queue_id_of(was.name))
  if present and present.id ~= id and recorded.queues[present.id] then present = nil end
  was.id, was.intake = id, nil
  local queue = present or was
  if present then
    if present.id ~= id then moved[id] = present.id end
    if present.controlled and present.controlled.at >= (was.controlled and was.controlled.at or 0) then return end
    for _, control in ipairs(CONTROLS) do present[control] = was[control] end
  end
  for tenant in pairs(read_hash(K.tenant_controls .. queue.id)) do call('HDEL', K.tenant_controls .. queue.id, tenant) end
  for tenant, control in pairs(recorded.tenant_controls[id]) do call('HSET', K.tenant_controls .. queue.id, tenant, control) end
  save_queue(queue)
  if queue.merged_into then call('SADD', K.merging, queue.id) end
end

local function restore_app(name, was)
  local app = read_app(name)
  local is_newer = app.latest and not was.ranks[app.latest]
  -- What only Redis knows was declared later than all that was recorded.
  for digest in pairs(app.ranks) do
    if not was.ranks[digest] then app.ranks[digest] = call('HINCRBY', K.stats, 'serial', '1') end
  end
  for digest, rank in pairs(was.ranks) do app.ranks[digest] = rank end
  for _, digest in ipairs(was.digests) do
    -- Or the first runner to come back would withdraw the code of those that are slower.
    app.absent['restored ' .. digest] = {digest = digest, ends = now + TIME_TO_REJOIN}
    if not contains(app.digests, digest) then
      local assigned = (was.assigned or {})[digest] or {}
      for _, handler in ipairs(cjson.decode(recorded.declarations[digest])) do
        local own = assigned[handler.name] or {handler.name}
        if moved[own[1]] then assigned[handler.name] = {moved[own[1]], unpack(own, 2)} end
      end
      call('HSET', K.declarations, digest, recorded.declarations[digest])
      app.assigned[digest] = assigned
      table.insert(app.digests, digest)
    end
  end
  for _, id in ipairs(was.queues or {}) do table.insert(app.queues, moved[id] or id) end
  for _, field in ipairs({'absent', 'announced', 'related'}) do
    for key, value in pairs(was[field] or {}) do app[field][key] = app[field][key] or value end
  end
  for _, field in ipairs(is_newer and {} or {'latest', 'standing', 'pinned', 'pinned_beside'}) do app[field] = was[field] end
  call('HSET', K.apps, name, cjson.encode(app))
end

-- A schedule that fired after this snapshot was taken goes on from its last tick.
local function skip_past_ticks()
  for id, fired_at in pairs(request.latest) do
    if (tonumber(call('ZSCORE', K.timers, 'schedule ' .. id)) or math.huge) <= fired_at then
      call('HDEL', K.schedules, id)
      call('ZADD', K.timers, fired_at, 'schedule ' .. id)
    end
  end
end

return transaction(function()
  if recorded then
    local serial = tonumber(call('HGET', K.stats, 'serial')) or 0
    call('HSET', K.stats, 'serial', math.max(serial, recorded.serial))
    for id, json in pairs(recorded.queues) do restore_queue(id, cjson.decode(json)) end
    for name, id in pairs(recorded.names) do
      if not queue_with(name) and name ~= moved[id] then call('HSETNX', K.names, name, moved[id] or id) end
    end
    for id, present in pairs(moved) do call('HSETNX', K.names, id, present) end
    for name, json in pairs(recorded.apps) do restore_app(name, cjson.decode(json)) end
    for name in pairs(recorded.apps) do apply_declarations(name, read_app(name)) end
  end
  for _, id in ipairs(call('HKEYS', K.queues)) do hold_back_new_events(queue_with(id)) end
  if call('EXISTS', K.unrouted) > call('EXISTS', K.rerouting) then call('RENAME', K.unrouted, K.rerouting) end
  skip_past_ticks()
  set_timer('catch-up', now)
  forget_routes()
  return cjson.encode(moved)
end)
