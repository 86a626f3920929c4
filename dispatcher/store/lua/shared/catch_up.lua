--- include: evict declarations
-- Older events reach a handler ahead of newer ones: a renamed handler's backlog, and events that
-- were unrouted. Meanwhile new ones wait in its intake.

local function take_over(handler, due, state, body)
  if due > now then admit(handler, due, state, body) else line_up(handler, due, state, body) end
end

-- The event stood for one delivery until now.
local function reroute(due, state, body, place)
  local _, topic, key = describe(body)
  local handlers = route(topic)
  if handlers[1].unrouted then return false end
  if state.unique then call('HINCRBY', K.unique, topic .. key, #handlers - 1) end
  if state.group and call('EXISTS', K.group .. state.group) == 1 then
    call('HINCRBY', K.group .. state.group, 'total', #handlers - 1)
  end
  for _, handler in ipairs(handlers) do
    place(handler, due, state, body)
    tally(handler.name, 'arrived', 1)
    effort = effort + 1
  end
  return true
end

local function move_dead_letter(name, heir, ref, at)
  local entry, cause = unshelve_dead(name, ref)
  local due, state, body = parse(entry or '')
  local blocks = state.lane and heir.ordered and not heir.skip_dead
  leave_lane(name, state, body)
  state.lane = blocks and call('ZADD', K.lanes .. heir.name, 'NX', '+inf', (select(3, describe(body)))) == 1 or nil
  shelve_dead(heir.name, at, due, state, body, cause or '{}')
end

-- Returns whether the move is complete.
local function move_backlog(handler, heir)
  local name = handler.name
  local running = call('HEXISTS', K.running, name) == 1
  -- What is running may fail, and must then stay ahead of its key's other events.
  if running and heir.ordered then return false end
  while not tired() do
    local ref, at = first_of(K.dead .. name)
    if ref then
      move_dead_letter(name, heir, ref, at)
    else
      local due, state, body = pop_waiting(name, math.huge)
      if not due then return not running end
      take_over(heir, due, state, body)
    end
  end
  return false
end

local function each_popped(list, act)
  while not tired() do
    local entry = call('LPOP', list)
    if not entry then return true end
    charge(entry)
    act(entry)
  end
  return false
end

-- One bounded step. Returns whether there is more to do at once.
local function catch_up()
  local awaited = {}
  for _, name in ipairs(call('SMEMBERS', K.moving)) do
    local handler = handler_named(name)
    local heir = handler and handler.heir and handler_named(handler.heir)
    if heir and not move_backlog(handler, heir) then
      awaited[heir.name] = heir.ordered or false
    else
      call('SREM', K.moving, name)
      if heir and handler.dropped then erase_handler(name) end
    end
  end
  local sorted = each_popped(K.sorting, function(entry)
    local due, state, body = parse(entry)
    if not reroute(due, state, body, take_over) then call('RPUSH', K.unrouted, entry) end
  end)
  for _, name in ipairs(sorted and call('SMEMBERS', K.catching_up) or {}) do
    local handler = handler_named(name)
    if not awaited[name] and each_popped(K.intake .. name, function(entry) line_up(handler, parse(entry)) end) then
      handler.intake = nil
      call('HSET', K.handlers, name, cjson.encode(handler))
      call('SREM', K.catching_up, name)
      forget_routes()
    end
  end
  if tired() or next(awaited) ~= nil then plan_chore('catch-up', tired() and now or now + 200) end
  return tired()
end
