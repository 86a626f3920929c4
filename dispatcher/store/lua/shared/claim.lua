--- include: release
-- Taking deliveries from a handler's list, within its limits.
local MOST_BYTES, PACE_SLACK = 2 ^ 20, 5

-- Moves what has fallen due into line, and returns when the next will.
local function promote(handler)
  local name = handler.name
  local ref, retry_at = first_of(K.retrying .. name)
  while ref and retry_at <= now and not tired() do
    make_ready(name, 'LPUSH', parse(unshelve_retry(name, ref) or ''))
    ref, retry_at = first_of(K.retrying .. name)
  end
  local delayed_ref, delayed_at = first_of(K.delayed .. name)
  while delayed_ref and delayed_at <= now and not tired() do
    local due, state, body = parse(unshelve(K.delayed .. name, delayed_ref) or '')
    end_burst(state, body)
    admit(handler, due, state, body)
    delayed_ref, delayed_at = first_of(K.delayed .. name)
  end
  return math.min(retry_at or math.huge, delayed_at or math.huge)
end

-- A batch takes one slot however many deliveries it has.
local function slots_in_use(handler)
  local held = tonumber(call('HGET', K.running, handler.name)) or 0
  if held == 0 or not handler.batch_size then return held end
  local batches = 0
  for _, runner in ipairs(call('SMEMBERS', K.holders)) do
    local counted = {}
    for _, ticket in ipairs(call('HKEYS', held_key(runner, handler.name))) do
      local call_number = ticket_order(ticket)
      if not counted[call_number] then counted[call_number], batches = true, batches + 1 end
    end
  end
  return batches
end

-- Returns tickets and entries in turn. A batch that was split stays that small.
local function take(handler, list, most, call_number)
  local taken, count, expired, bytes, step = {}, 0, 0, 0, 1
  local infix = ':' .. call_number .. ':'
  while count < most and bytes < MOST_BYTES * (handler.batch_size and 16 or 1) and expired < 100 do
    -- Sizes are unknown until popped, so step by what the last ones suggest.
    local entries = call('LPOP', list, math.min(step, most - count))
    if not entries then break end
    for _, entry in ipairs(entries) do
      local due, mark = string.match(entry, '^%[(%d+),(.)')
      local keep = true
      if mark ~= '0' or #due ~= 13 then
        local state, body
        due, state, body = parse(entry)
        if has_expired(state) then
          keep, expired = false, expired + 1 + #entry / 2048
          finish(handler.name, state, body, 'expired')
        elseif handler.batch_size and state.split then
          most = math.min(most, state.split)
          keep = count < most
          if not keep then call('LPUSH', list, entry) end
        end
      end
      if keep then
        count, bytes = count + 1, bytes + #entry
        taken[2 * count - 1], taken[2 * count] = due .. infix .. string.format('%d', count), entry
      end
    end
    if not handler.batch_size then
      step = math.max(1, math.min(64, math.floor(MOST_BYTES / 4 / #entries[#entries])))
    end
  end
  return taken, count
end

-- Runners hear of it only if it is earlier than they believe.
local function set_due(name, at)
  if rings then rings[name] = nil end
  local believed = tonumber(call('ZSCORE', K.due, name))
  if at == math.huge then
    if believed then call('ZREM', K.due, name) end
  elseif not believed or at < believed and believed > now then
    ring(name, at)
  elseif at > now then
    call('ZADD', K.due, at, name)
  end
end

-- `most` may look ahead; `slots` is how many could start at once. Returns the tickets and entries,
-- and when there is more to claim (math.huge: not until a wake-up).
local function claim(request, name, most, slots)
  local handler = handler_named(name)
  if not handler or handler.paused or handler.heir then
    set_due(name, math.huge)
    return {}, math.huge
  end
  local list = (request.alone and K.suspects or K.ready) .. name
  local next_shelved = promote(handler)
  local max_running, rate, limit_ends = limits_of(handler)
  local calls, free = (max_running or rate) and slots or most, math.huge
  if max_running then
    -- Suspects keep their slots, or a busy handler would never leave them one.
    local reserved = request.alone and 0 or call('LLEN', K.suspects .. name)
    free = math.max(max_running - slots_in_use(handler) - reserved, 0)
    calls = math.min(calls, free)
  end
  local batch_size = request.alone and 1 or handler.batch_size
  most = batch_size and math.min(calls, 1) * batch_size or calls

  local pace
  if rate then
    -- The slack makes up for late timers without letting an idle handler save up a burst.
    local precise_now = clock[1] * 1000 + clock[2] / 1000
    pace = tonumber(call('ZSCORE', K.paces, rate.name)) or 0
    if pace < precise_now - PACE_SLACK then pace = precise_now end
    local allowed = math.max(math.floor((precise_now - pace) / rate.interval) + 1, 0)
    if allowed == 0 or not handler.batch_size then most = math.min(most, allowed) end
  end

  local taken, count = take(handler, list, most, request.call)
  if count > 0 then
    for i = 1, #taken, 4000 do
      call('HSET', held_key(request.runner, name), unpack(taken, i, math.min(i + 3999, #taken)))
    end
    call('HINCRBY', K.running, name, count)
    if call('SADD', K.holders, request.runner) == 1 then
      -- Idle heartbeats are too far apart to tell a reconnect from a death.
      call('ZADD', K.chores, 'XX', now + request.lease, 'lease ' .. request.runner)
      plan_chore('watch', now + 500)
    end
    if rate then
      pace = pace + count * rate.interval
      call('ZADD', K.paces, pace, rate.name)
    end
  end

  local full = free <= (batch_size and math.min(count, 1) or count)
  local next_start = full and math.huge or math.max(now, math.ceil(pace or now))
  if next_start > now then next_start = math.min(next_start, limit_ends or math.huge) end
  local waiting = call('EXISTS', list) == 1
  if request.alone then
    if not waiting then call('SREM', K.suspected, name) end
    -- A suspect that expired has given up the slot that was kept for it.
    if max_running then ring(name, now) end
    return taken, waiting and math.min(next_start, now + 100) or math.huge
  end
  local at = waiting and next_start or next_shelved
  set_due(name, at)
  return taken, at
end
