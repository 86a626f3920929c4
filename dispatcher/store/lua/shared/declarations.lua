--- include: admit
-- An app's routes are the union of the declarations in force: those of its live runners, the
-- last one made, and one that `declare` pinned ahead of a deploy.

local function read_json(hash, field)
  local json = call('HGET', hash, field)
  return json and cjson.decode(json) or nil
end

local function contains(list, wanted)
  for _, item in ipairs(list or {}) do
    if item == wanted then return true end
  end
  return false
end

local function receives(handler) return handler and not handler.dropped and not handler.heir end

local function route_members(handler)
  local members = {}
  for _, pattern in ipairs(receives(handler) and handler.topics or {}) do
    local prefix = string.match('.' .. pattern, '^%.?(.-)%.[*#]') or pattern
    if string.find(pattern, '^[*#]') then prefix = '' end
    members[prefix .. ' ' .. pattern .. ' ' .. handler.name] = true
  end
  return members
end

-- Stores a handler, and brings its routes and schedule in line. Returns whether it gained a route.
local function save_handler(handler)
  local name = handler.name
  local old = read_json(K.handlers, name)
  local before, after, gained = route_members(old), route_members(handler), false
  for member in pairs(before) do
    if not after[member] then call('ZREM', K.routes, member) end
  end
  for member in pairs(after) do
    if not before[member] then gained = call('ZADD', K.routes, '0', member) == 1 end
  end
  local rule = receives(handler) and handler.schedule and handler.schedule.rule
  if rule ~= (receives(old) and old.schedule and old.schedule.rule) then
    call('ZREM', K.chores, 'schedule ' .. name)
    call('HDEL', K.schedules, name)
    if rule then plan_chore('schedule ' .. name, now) end
  end
  call('HSET', K.handlers, name, cjson.encode(handler))
  loaded[name] = handler
  -- Its limits may have changed.
  if old and call('EXISTS', K.ready .. name, K.delayed .. name, K.retrying .. name) > 0 then ring(name, now) end
  return gained
end

local function hold_back_new_events(handler)
  handler.intake = true
  call('HSET', K.handlers, handler.name, cjson.encode(handler))
  call('SADD', K.catching_up, handler.name)
end

local function live_digests()
  local live = {}
  for _, runner in ipairs(call('HVALS', K.runners)) do live[cjson.decode(runner).digest] = true end
  return live
end

local function merge_declarations(app)
  local merged, live = {}, live_digests()
  for rank, digest in ipairs(app.digests) do
    for _, handler in ipairs(read_json(K.declarations, digest)) do
      for _, topic in ipairs(merged[handler.name] and merged[handler.name].topics or {}) do
        if not contains(handler.topics, topic) then table.insert(handler.topics, topic) end
      end
      handler.live = live[digest] or merged[handler.name] and merged[handler.name].live
      handler.rank, merged[handler.name] = rank, handler
    end
  end
  for name, handler in pairs(merged) do
    local old = handler_named(name) or {}
    -- An operator's pause or limit outlasts a deploy, and a rename.
    local controlled = old
    for _, previous_name in ipairs(not old.name and handler.previous_names or {}) do
      controlled = handler_named(previous_name) or controlled
    end
    handler.paused, handler.limit, handler.intake = controlled.paused, controlled.limit, old.intake
    -- Another app may have taken it over.
    local heir = old.heir and not contains(app.names, old.heir) and handler_named(old.heir)
    handler.heir = receives(heir) and contains(heir.previous_names, name) and old.heir or nil
  end
  for _, name in ipairs(app.names) do
    if not merged[name] and handler_named(name) then
      merged[name] = handler_named(name)
      merged[name].dropped, merged[name].live = true, nil
    end
  end
  return merged
end

-- A renamed handler's backlog goes to its heir. While only the old name's code runs, before the
-- deploy or after a rollback, it goes the other way.
local function name_heirs(merged)
  local elsewhere = {}
  for name, handler in pairs(merged) do
    for _, previous_name in ipairs(handler.previous_names or {}) do
      local previous = merged[previous_name] or handler_named(previous_name)
      if previous and (handler.dropped or previous.live and not handler.live) then
        if not previous.dropped and (not previous.heir or previous.heir == name) then
          handler.heir, previous.heir = previous_name, nil
          elsewhere[previous_name] = previous
        end
      elseif previous and not (not previous.dropped and contains(previous.previous_names, name)
          and (previous.rank > handler.rank or previous.live and not handler.live)) then
        previous.heir, elsewhere[previous_name] = name, previous
      end
    end
  end
  for name, handler in pairs(elsewhere) do merged[name] = handler end
end

local function apply_declarations(app_name, app)
  local merged = merge_declarations(app)
  app.names = {}
  for name in pairs(merged) do table.insert(app.names, name) end
  name_heirs(merged)
  local unrouted = call('EXISTS', K.unrouted) == 1
  local sort = false
  for _, handler in pairs(merged) do
    if save_handler(handler) and unrouted then
      hold_back_new_events(handler)
      sort = true
    end
  end
  for name, handler in pairs(merged) do
    local heir = handler.heir and handler_named(handler.heir)
    call(heir and 'SADD' or 'SREM', K.moving, name)
    if heir and heir.ordered then hold_back_new_events(heir) end
    -- A move that turns round finds the newest events in the intake of its new source.
    local intake = heir and heir.intake and K.intake .. heir.name
    if intake and call('EXISTS', K.intake .. name) == 1 and call('EXISTS', intake) == 0 then
      call('RENAME', K.intake .. name, intake)
    end
  end
  if sort and call('EXISTS', K.sorting) == 0 then call('RENAME', K.unrouted, K.sorting) end
  if call('EXISTS', K.moving, K.catching_up) > 0 then plan_chore('catch-up', now) end
  call('HSET', K.apps, app_name, cjson.encode(app))
  forget_routes()
end

local function keep_digests(app, keeps)
  local kept = {}
  for _, digest in ipairs(app.digests) do
    if keeps(digest) then table.insert(kept, digest) else call('HDEL', K.declarations, digest) end
  end
  app.digests = kept
end

-- Code that has been replaced stops receiving when its last runner goes. With nothing newer
-- running, this is downtime, and its routes stay.
local function withdraw(runner)
  local app, live = read_json(K.apps, runner.app), live_digests()
  if not app or live[runner.digest] then return end
  if runner.digest ~= app.pinned and live[app.started] then
    keep_digests(app, function(digest) return digest ~= runner.digest end)
  end
  for _, digest in ipairs(app.digests) do
    if live[digest] then return apply_declarations(runner.app, app) end
  end
end
