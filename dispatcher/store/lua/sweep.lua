#!lua flags=allow-oom
--- include: checked bury catch_up history
-- A keeper's heartbeat, and one bounded round of the chores that have fallen due.
-- ARGV[1]: JSON {runners, lease, notes = {runner: fields}, judge_until, reconnected}. After
-- `judge_until` it declares nobody dead: the caller was held up, so the others may have been too.
-- Reply: JSON {now, next (milliseconds), lost, born, buried, schedules, suspects, inbox}.
local request = cjson.decode(ARGV[1])
local MISSED_HEARTBEAT, WATCH_EVERY, TIME_TO_COME_BACK = 2000, 500, 6000
local may_judge = now < request.judge_until
local reply = {now = now, lost = {}, buried = {}, schedules = {}, suspects = {}}

for _, id in ipairs(request.runners) do
  local lease = 'lease ' .. id
  if call('ZADD', K.chores, 'XX', 'CH', now + request.lease, lease) == 0 and not call('ZSCORE', K.chores, lease) then
    table.insert(reply.lost, id)
    reply.born = call('HGET', K.facts, 'born') or nil
  end
end
for id, fields in pairs(request.notes) do
  local runner = read_json(K.runners, id)
  for field, value in pairs(runner and fields or {}) do runner[field] = value end
  if runner then call('HSET', K.runners, id, cjson.encode(runner)) end
end

-- A restart or a failover cuts every subscription, and isn't everyone's death.
local function server_has_settled()
  local info = redis.pcall('INFO', 'server')
  local server = type(info) == 'string' and string.match(info, 'run_id:(%w+)') or 'unknown'
  local known = call('HMGET', K.facts, 'server', 'calm')
  if known[1] == server then return (tonumber(known[2]) or 0) <= now end
  call('HSET', K.facts, 'server', server, 'calm', known[1] and now + TIME_TO_COME_BACK or 0)
  return not known[1]
end
if request.reconnected then server_has_settled() end

local function declare_dead(id, reason)
  if not (may_judge and server_has_settled()) then return false end
  local runner = read_json(K.runners, id) or {}
  local released = bury(id, {}, {kind = 'crashed', error = 'its subscriber ' .. reason})
  call('SPUBLISH', C.wake, '!' .. id)
  table.insert(reply.buried, {host = runner.host, pid = runner.pid, reason = reason, released = released})
  effort = effort + released
  return true
end

local function forget_oldest(sorted_set, before)
  local stale = math.min(call('ZCOUNT', sorted_set, '-inf', before), 2000)
  if stale > 0 then call('ZREMRANGEBYRANK', sorted_set, '0', stale - 1) end
  effort = effort + stale / 10
end

-- Claims drop what has expired. This is for lists that nobody claims from.
local function drop_expired(name, list)
  while not tired() do
    local entry = call('LINDEX', list, '0')
    local _, state, body = parse(entry or '')
    if not has_expired(state) then return end
    charge(call('LPOP', list))
    finish(name, state, body, 'expired')
  end
end

-- Each returns when it is next due, if at all.
local chores = {
  roll = function(name) if handler_named(name) then roll(name) else call('UNLINK', K.tally .. name) end end,
  group = review_group,
  ['catch-up'] = function() catch_up() end,
}

function chores.lease(id)
  if not declare_dead(id, 'went silent') then return now + WATCH_EVERY end
end

function chores.watch()
  for _, id in ipairs(call('SMEMBERS', K.holders)) do
    local runner, busy = read_json(K.runners, id), false
    for _, name in ipairs(runner.handlers) do
      busy = busy or call('EXISTS', held_key(id, name)) == 1
    end
    local last_beat = (tonumber(call('ZSCORE', K.chores, 'lease ' .. id)) or 0) - runner.lease
    if not busy then
      call('SREM', K.holders, id)
    elseif now - last_beat > MISSED_HEARTBEAT and not is_connected(runner) then
      declare_dead(id, 'died')
    end
  end
  if call('EXISTS', K.holders, K.suspected) > 0 then return now + WATCH_EVERY end
end

function chores.tidy()
  forget_oldest(K.seen, now)
  forget_oldest(K.paces, now - MINUTE)
  -- Stamps come from the senders' clocks, hence the extra hour.
  forget_oldest(K.senders, (now - DAY - HOUR) * 1000)
  drop_expired(UNROUTED.name, K.unrouted)
  return tired() and now or now + MINUTE
end

chores['route-delayed'] = function()
  local shelf = K.delayed .. UNROUTED.name
  local ref, at = first_of(shelf)
  while ref and at <= now and not tired() do
    local due, state, body = parse(unshelve(shelf, ref) or '')
    end_burst(state, body)
    if not reroute(due, state, body, admit) then admit(UNROUTED, due, state, body) end
    ref, at = first_of(shelf)
  end
  return at
end

local next_at, watching = now + DAY, false
local agenda = call('ZRANGE', K.chores, '0', '49', 'WITHSCORES')
for i = 1, #agenda, 2 do
  local chore, at = agenda[i], tonumber(agenda[i + 1])
  local kind, subject = string.match(chore, '^([^ ]+) ?(.*)$')
  watching = watching or kind == 'watch'
  if at > now or tired() then
    if kind ~= 'lease' or at <= now then next_at = math.min(next_at, at) end
  elseif tonumber(call('ZSCORE', K.chores, chore)) ~= at then
    next_at = now -- an earlier chore has changed it
  elseif kind == 'schedule' then
    local schedule = handler_named(subject).schedule
    schedule.name, schedule.at, schedule.armed = subject, at, call('HEXISTS', K.schedules, subject) == 1
    table.insert(reply.schedules, schedule)
  elseif kind == 'watch' and not may_judge then
    next_at = math.min(next_at, now + WATCH_EVERY)
  else
    call('ZREM', K.chores, chore)
    local again = chores[kind](subject)
    if again then call('ZADD', K.chores, 'LT', again, chore) end
    if kind == 'roll' then drop_expired(subject, K.ready .. subject) end
    next_at = math.min(next_at, again or now)
  end
end

for _, name in ipairs(watching and call('SMEMBERS', K.suspected) or {}) do
  local handler = handler_named(name)
  if call('EXISTS', K.suspects .. name) == 0 then
    call('SREM', K.suspected, name)
  elseif not handler.paused and not handler.heir then
    table.insert(reply.suspects, name)
  end
end

-- Work that has been claimable for a while may have had its wake-up dropped.
local overdue = call('ZRANGEBYSCORE', K.due, '-inf', now - 1000)
if #overdue > 0 then call('SPUBLISH', C.wake, table.concat(overdue, ' ')) end
reply.inbox = call('EXISTS', K.inbox, K.inbox .. ':staged') > 0
reply.next = math.max(next_at - now, 0)
return done(cjson.encode(reply))
