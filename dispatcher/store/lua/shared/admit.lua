--- include: signals route
-- How a delivery gets in line.

-- `push` is LPUSH for what has waited once already.
local function make_ready(name, push, due, state, body)
  local entry = make_entry(due, state, body)
  if state.alone then
    call(push, K.suspects .. name, entry)
    call('SADD', K.suspected, name)
    plan_chore('watch', now)
  elseif call(push, K.ready .. name, entry) == 1 then
    ring(name, now)
  end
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

local function admit(handler, due, state, body)
  local name = handler.name
  if due > now then
    shelve(K.delayed .. name, due, due, state, body)
    if handler == UNROUTED then plan_chore('route-delayed', due) else ring(name, due) end
  elseif handler == UNROUTED then
    call('RPUSH', call('EXISTS', K.sorting) == 1 and K.sorting or K.unrouted, make_entry(due, state, body))
  elseif handler.intake then
    call('RPUSH', K.intake .. name, make_entry(due, state, body))
  else
    line_up(handler, due, state, body)
  end
end
