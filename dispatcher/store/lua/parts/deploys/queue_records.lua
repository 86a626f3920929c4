--- include: matching timers notify journal series_closing
-- Storing and erasing a queue's record, with its routes and its schedule.

local function receives(queue) return queue and not queue.dropped and not queue.merged_into end

local function route_members(queue)
  local members = {}
  for _, pattern in ipairs(receives(queue) and queue.topics or {}) do
    local prefix = string.match('.' .. pattern, '^%.?(.-)%.[*#]') or pattern
    if string.find(pattern, '^[*#]') then prefix = '' end
    members[prefix .. ' ' .. pattern .. ' ' .. queue.id] = true
  end
  return members
end

-- Returns whether it gained a route.
local function save_queue(queue)
  local id = queue.id
  local old = read_json(K.queues, id)
  if old then old.id = id end
  local before, after, gained = route_members(old), route_members(queue), false
  for member in pairs(before) do
    if not after[member] then call('ZREM', K.routes, member) end
  end
  for member in pairs(after) do
    if not before[member] then gained = call('ZADD', K.routes, '0', member) == 1 end
  end
  local rule = receives(queue) and queue.schedule and queue.schedule.rule
  if rule ~= (receives(old) and old.schedule and old.schedule.rule) then
    call('ZREM', K.timers, 'schedule ' .. id)
    call('HDEL', K.schedules, id)
    if rule then set_timer('schedule ' .. id, now) end
  end
  call('HSET', K.queues, id, cjson.encode(queue))
  queue_cache = queue_cache or {}
  queue_cache[id] = queue
  -- Its limits may have changed.
  close_series(id)
  if old and (old.tenant_max_running ~= queue.tenant_max_running or (old.tenant_rate or {}).name ~= (queue.tenant_rate or {}).name) then
    --- include: queue/tenants
    recheck_throttled(id)
  end
  if old and call('EXISTS', K.ready .. id, K.tenants .. id, K.delayed .. id, K.retrying .. id) > 0 then
    notify(id, now)
  end
  return gained
end

local function erase_queue(id)
  for _, hash in ipairs({K.queues, K.failures, K.schedules}) do call('HDEL', hash, id) end
  for _, set in ipairs({K.quarantined, K.merging, K.holding_back}) do call('SREM', set, id) end
  for name, target in pairs(read_hash(K.names)) do
    if target == id then call('HDEL', K.names, name) end
  end
  call('HDEL', K.stats, 'drained ' .. id)
  call('ZREM', K.due, id)
  call('ZREM', K.timers, 'roll ' .. id)
  call('UNLINK', K.counters .. id, K.totals .. id, K.minutes .. id, K.hours .. id, K.tenant_controls .. id,
    K.withdrawn .. id)
  queue_cache = nil
  if wake_ups then wake_ups[id] = nil end
  journal(DECLARED)
end
