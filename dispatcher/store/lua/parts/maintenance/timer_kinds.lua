-- What each kind of timer does, for sweep.lua. Each returns when it is next due, if at all.
local MISSED_HEARTBEAT = 2000
local timer_kinds = {}

-- Most sweeps are only heartbeats, and define none of this.
local function seldom_needed()
  --- include: tracking debounce options dedupe queue/tenants leases handover_return retention history rerouting outgoing
  return {
    requeue_runner = requeue_runner, take_back = take_back, roll = roll, drop_expired = drop_expired, tidy = tidy,
    review_group = review_group, apply_declarations = apply_declarations, read_app = read_app,
    publish_held = publish_held, move_older_events = move_older_events,
    reroute_delayed = reroute_delayed,
  }
end

local function declare_dead(id, reason)
  if not (may_judge and server_has_settled()) then return false end
  local runner = read_json(K.runners, id) or {}
  local released, dead, trouble = seldom_needed().requeue_runner(id, {}, {kind = 'crashed', error = 'its subscriber ' .. reason})
  call('SPUBLISH', C.wake, '!' .. id)
  reply.errors['lease ' .. id] = trouble
  if released > 0 or not trouble then
    table.insert(reply.requeued, {host = runner.host, pid = runner.pid, reason = reason, released = released})
  end
  for _, each in ipairs(dead) do table.insert(reply.dead, each) end
  work_done = work_done + released
  return not trouble
end

function timer_kinds.lease(id)
  if not declare_dead(id, 'went silent') then return now + WATCH_EVERY end
end

-- While any runner holds a delivery, its death is noticed long before its lease ends.
function timer_kinds.watch()
  --- include: holding
  for _, id in ipairs(call('SMEMBERS', K.holders)) do
    local runner, busy = read_json(K.runners, id), false
    for _, queue_id in ipairs(runner.queues) do busy = busy or call('EXISTS', held_key(id, queue_id)) == 1 end
    local last_beat = (tonumber(call('ZSCORE', K.timers, 'lease ' .. id)) or 0) - runner.lease
    if not busy then
      call('SREM', K.holders, id)
    elseif now - last_beat > MISSED_HEARTBEAT and not is_connected(runner) then
      declare_dead(id, 'died')
    end
  end
  local few_since = tonumber(call('HGET', K.stats, 'few_watch')) or now
  if now - few_since > 1.5 * WATCH_EVERY and call('EXISTS', K.holders) == 1 then
    call('HDEL', K.stats, 'few_watch')
    call('SPUBLISH', C.keepers, '')
  end
  if call('EXISTS', K.holders, K.quarantined, K.aborts) > 0 then return now + WATCH_EVERY end
  call('HDEL', K.stats, 'few_watch')
end

function timer_kinds.roll(id)
  if not queue_with(id) then return nil, call('UNLINK', K.counters .. id) end
  local parts = seldom_needed()
  parts.roll(id)
  parts.drop_expired(id)
end

function timer_kinds.tidy() return seldom_needed().tidy() end

function timer_kinds.group(id) seldom_needed().review_group(id) end

function timer_kinds.declarations(name)
  local parts = seldom_needed()
  parts.apply_declarations(name, parts.read_app(name))
end

function timer_kinds.outgoing()
  local again, trouble = seldom_needed().publish_held(attempt)
  reply.errors.outgoing = trouble
  return again
end

timer_kinds['catch-up'] = function() seldom_needed().move_older_events() end

timer_kinds['route-delayed'] = function() return seldom_needed().reroute_delayed() end
