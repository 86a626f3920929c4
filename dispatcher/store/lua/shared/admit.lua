--- include: signals route
-- How a delivery gets in line.

-- `push` is LPUSH for what has waited once already.
local function push_ready(name, push, entry)
  if call(push, K.ready .. name, entry) == 1 then ring(name, now) end
end

local function make_ready(name, push, due, state, body)
  if not state.alone then return push_ready(name, push, make_entry(due, state, body)) end
  call(push, K.suspects .. name, make_entry(due, state, body))
  call('SADD', K.suspected, name)
  plan_chore('watch', now)
end

-- Of an ordered key's deliveries only the first is ready, and its state says `lane`.
local function line_up(handler, due, state, body)
  local name = handler.name
  local key = handler.ordered and select(3, describe(body)) or '0'
  if key == '0' then
    make_ready(name, 'RPUSH', due, state, body)
  elseif call('ZADD', K.lanes .. name, 'NX', '+inf', key) == 1 then
    state.lane = true
    make_ready(name, 'RPUSH', due, state, body)
    state.lane = nil
  else
    if call('RPUSH', K.lane .. name .. ':' .. key, make_entry(due, state, body)) == 1 then
      call('ZADD', K.lanes .. name, due, key)
    end
    call('HINCRBY', K.behind, name, '1')
  end
end

-- For a new delivery, or one whose delay is over. `state` may be nil.
local function admit(handler, due, state, body, entry)
  local name = handler.name
  entry = entry or make_entry(due, state, body)
  if due > now then
    shelve(K.delayed .. name, due, due, state or {}, body)
    if handler.unrouted then plan_chore('route-delayed', due) else ring(name, due) end
  elseif handler.unrouted then
    call('RPUSH', call('EXISTS', K.sorting) == 1 and K.sorting or K.unrouted, entry)
  elseif handler.intake then
    call('RPUSH', K.intake .. name, entry)
  elseif handler.ordered then
    line_up(handler, due, state or {}, body)
  else
    push_ready(name, 'RPUSH', entry)
  end
end
