--- include: queue_records
-- Which of an app's declarations are in force, and the queues' records that follow from them.
--
-- An app's record has `ranks` (digest -> when it was first seen, so a restart makes no code newer),
-- `digests` (those in force), `absent` (subscribers without a runner), `pinned` (by `declare`),
-- `announced` (by producers), `standing` (the last to start, if no newer code ran beside it),
-- `related` (apps that it has swapped handlers with), `queues`, and
-- `assigned` (by digest and name, see renames.lua; a handler that isn't there has its own name's).
local AWAITED_FOR, MOST_RANKS = 600000, 100

local function read_app(name)
  local app = read_json(K.apps, name) or {}
  for _, field in ipairs({'ranks', 'digests', 'absent', 'announced', 'related', 'assigned', 'queues'}) do
    app[field] = app[field] or {}
  end
  return app
end

local function live_digests()
  local live = {}
  for _, runner in ipairs(call('HVALS', K.runners)) do live[cjson.decode(runner).digest] = true end
  return live
end

local function rank_of(app, digest)
  if not app.ranks[digest] then
    local known, oldest = 0, nil
    for other, rank in pairs(app.ranks) do
      known = known + 1
      if not contains(app.digests, other) and (not oldest or rank < app.ranks[oldest]) then oldest = other end
    end
    if known >= MOST_RANKS and oldest then app.ranks[oldest] = nil end
    app.ranks[digest] = call('HINCRBY', K.stats, 'serial', '1')
  end
  return app.ranks[digest]
end

local function newest_running(app, live)
  local newest = nil
  for _, digest in ipairs(app.digests) do
    if live[digest] or digest == app.pinned then newest = math.max(newest or 0, app.ranks[digest]) end
  end
  return newest
end

-- With no code running, all stays: that is downtime. Otherwise code stays while a subscriber that
-- had it may come back: one that died, or one that was stopped with newer code than is running.
local function withdraw_what_is_gone(name, app, live)
  local newest, awaited, kept = newest_running(app, live), {}, {}
  for subscriber, absence in pairs(app.absent) do
    if absence.ends <= now or absence.stopped and newest and app.ranks[absence.digest] <= newest then
      app.absent[subscriber] = nil
    else
      awaited[absence.digest] = true
      set_timer('declarations ' .. name, absence.ends)
    end
  end
  for _, digest in ipairs(app.digests) do
    if not newest or live[digest] or awaited[digest] or digest == app.pinned or app.announced[digest] then
      table.insert(kept, digest)
    else
      call('HDEL', K.declarations, digest)
      app.assigned[digest] = nil
    end
  end
  app.digests = kept
end

local function remove_topics(handler, topics)
  for i = #handler.topics, 1, -1 do
    if contains(topics, handler.topics[i]) then table.remove(handler.topics, i) end
  end
end

local function copy_controls(from, to)
  to.paused, to.limit = to.paused or from.paused, to.limit or from.limit
  to.tenant_controls = to.tenant_controls or from.tenant_controls
  for tenant, control in pairs(read_hash(K.tenant_controls .. from.id)) do
    call('HSETNX', K.tenant_controls .. to.id, tenant, control)
  end
end

-- A queue has every declaration's topics, and the options of the newest code that runs.
local function combine(apps, live)
  local order = {}
  for _, app in ipairs(apps) do
    for _, digest in ipairs(app.digests) do
      local standing = live[digest] and 3 or digest == app.pinned and 2 or app.announced[digest] and 0
        or digest == app.standing and 1.5 or 1 -- so that a rollback stands while no code runs
      table.insert(order, {digest = digest, assigned = app.assigned[digest] or {}, is_live = live[digest], weight = standing * 2 ^ 48 + app.ranks[digest]})
    end
  end
  table.sort(order, function(a, b) return a.weight < b.weight end)
  local declared, last = {}, {}
  for _, each in ipairs(order) do
    for _, handler in ipairs(read_json(K.declarations, each.digest)) do
      local own = each.assigned[handler.name] or {handler.name, unpack(handler.previous_names or {})}
      table.insert(declared, {handler, own})
      last[own[1]] = {topics = handler.topics, place = each.is_live and math.huge or #declared}
    end
  end
  local handlers, absorbed = {}, {}
  for place, each in ipairs(declared) do
    local handler, own = unpack(each)
    local earlier = handlers[own[1]] or {topics = {}}
    handlers[own[1]], absorbed[own[1]] = handler, nil
    -- Another queue isn't absorbed while its own code runs or outranks this. It keeps its topics.
    for i = 2, #own do
      local other = last[own[i]]
      if other and other.place > place then remove_topics(handler, other.topics) else absorbed[own[i]] = own[1] end
    end
    for _, topic in ipairs(earlier.topics) do
      if not contains(handler.topics, topic) then table.insert(handler.topics, topic) end
    end
    -- A rate of its own goes with the queue.
    for _, rate in pairs({handler.rate, tenant = handler.tenant_rate}) do
      if string.sub(rate.name, 1, 7) ~= 'shared ' then rate.name = own[1] .. string.sub(rate.name, #handler.name + 1) end
    end
    handler.batched = handler.batch_size and true or earlier.batched
  end
  return handlers, absorbed
end

-- What no declaration put in the record stays, such as an operator's controls.
local function with_options_of(handler, queue)
  for _, field in ipairs(handler and queue.declared or {}) do queue[field] = nil end
  if handler then queue.declared = {} end
  for field, value in pairs(handler or {}) do
    queue[field] = value
    table.insert(queue.declared, field)
  end
  queue.dropped = not handler or nil
  return queue
end

local function hold_back_new_events(queue)
  queue.intake = true
  call('HSET', K.queues, queue.id, cjson.encode(queue))
  call('SADD', K.holding_back, queue.id)
end

local function apply_declarations(name, app)
  local live, apps, ids = live_digests(), {app}, {}
  withdraw_what_is_gone(name, app, live)
  local newest = newest_running(app, live)
  if newest then app.standing = newest == app.ranks[app.latest or ''] and app.latest or nil end
  for other in pairs(app.related) do table.insert(apps, read_app(other)) end
  local handlers, absorbed = combine(apps, live)
  for _, id in ipairs(app.queues) do ids[id] = queue_with(id) or nil end
  for id in pairs(absorbed) do ids[id] = queue_with(id) or nil end
  for id in pairs(handlers) do ids[id] = queue_with(id) or {id = id} end

  local has_unrouted, rerouting = call('EXISTS', K.unrouted) == 1, false
  app.queues = {}
  for id, queue in pairs(ids) do
    local target = absorbed[id] and ids[absorbed[id]]
    if target and not queue.merged_into then
      copy_controls(queue, target)
      target.merged_from = target.merged_from or {}
      -- Until a rollback has been sorted, the earlier merge's events are still there.
      local since = (target.sorting or not target.splitting) and target.merged_from[id] or now
      target.merged_from[id], target.merged_from[queue.name or id] = since, since
    end
    queue.merged_into = target and target.id or not handlers[id] and queue.merged_into or nil
  end
  -- After a rollback a queue is sorted; see sorting.lua. Its claims send back any that come later.
  for _, queue in pairs(ids) do
    local was_splitting = queue.splitting
    queue.splitting = nil
    for id in pairs(queue.merged_from or {}) do
      if handlers[id] and not absorbed[id] then
        queue.splitting = true
        if not was_splitting then
          copy_controls(queue, ids[id])
          queue.sorting = now
        end
      end
    end
  end
  for id, queue in pairs(ids) do
    table.insert(app.queues, id)
    if save_queue(with_options_of(handlers[id], queue)) and has_unrouted then
      hold_back_new_events(queue)
      rerouting = true
    end
  end
  for id, queue in pairs(ids) do
    local target = queue.merged_into and queue_with(queue.merged_into)
    call((target or queue.sorting) and 'SADD' or 'SREM', K.merging, id)
    if target and target.ordered then hold_back_new_events(target) end
    if queue.sorting then
      hold_back_new_events(queue)
      for former in pairs(queue.merged_from) do
        if handlers[former] and handlers[former].ordered then hold_back_new_events(ids[former]) end
      end
    end
  end
  if rerouting and call('EXISTS', K.rerouting) == 0 then call('RENAME', K.unrouted, K.rerouting) end
  if call('EXISTS', K.merging, K.holding_back) > 0 then set_timer('catch-up', now) end
  call('HSET', K.apps, name, cjson.encode(app))
  journal(DECLARED)
  forget_routes()
end

-- A declaration belongs to a subscriber, so it outlasts the gap between two of its runners.
local function note_departure(runner, stopped)
  local app = read_app(runner.app)
  if not app.ranks[runner.digest] then return end
  -- An older runner that is finishing its work stands in for nothing.
  local has_another = ((app.absent[runner.subscriber] or {}).number or -1) > runner.number
  for _, json in ipairs(call('HVALS', K.runners)) do
    local other = cjson.decode(json)
    has_another = has_another
      or other.subscriber == runner.subscriber and (other.digest == runner.digest or other.number > runner.number)
  end
  if not has_another then
    app.absent[runner.subscriber] = {
      digest = runner.digest, number = runner.number, stopped = stopped or nil, ends = now + AWAITED_FOR,
    }
  end
  apply_declarations(runner.app, app)
end

local function keep_awaiting(name, subscriber)
  local app = read_app(name)
  if not app.absent[subscriber] then return end
  app.absent[subscriber].ends = now + AWAITED_FOR
  call('HSET', K.apps, name, cjson.encode(app))
end
