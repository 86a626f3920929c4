#!lua flags=allow-oom
--- include: upgrade collections budget timers queues presence server_run
-- A keeper's heartbeat, and one bounded round of the timers that have fallen due.
-- ARGV[1]: JSON {runners = {id: [lease, the hand-over it last took]}, seen_after, notes = {runner:
-- fields}, judge_until, reconnected, awaited, skip}. The caller looked at its runners no earlier than
-- `seen_after`. After `judge_until` it declares nobody dead: it was held up, so the others may have
-- been too. `awaited` is the app and id of a subscriber that has no runner. `skip` lists timers.
-- Reply: JSON {now, next (milliseconds), lost, store_id, requeued, dead, schedules, quarantined,
-- aborts, errors, inbox}.
local request = cjson.decode(ARGV[1])
local may_judge, WATCH_EVERY, AFTER_AN_ERROR = now < request.judge_until, 500, 2000
local TOO_OLD_TO_START = 1750 -- a hand-over; see worker/offer.py
local reply = {now = now, lost = {}, requeued = {}, dead = {}, schedules = {}, quarantined = {}, aborts = {}, errors = {}}

--- include: timer_kinds

local function review_handover(id, accepted)
  local handed = call('HGET', K.handed, id)
  if not handed then return end
  local its_call, sent_at = string.match(handed, '^(%d+) (%d+)')
  local was_taken = tonumber(its_call) == accepted
  if not was_taken and (request.seen_after or 0) - sent_at < TOO_OLD_TO_START then return end
  call('HDEL', K.handed, id)
  if not was_taken then seldom_needed().take_back(id, handed) end
end

local function heartbeat()
  for id, runner in pairs(request.runners) do
    local lease = 'lease ' .. id
    if redis.call('ZADD', K.timers, 'XX', 'CH', now + runner[1], lease) == 0 and not call('ZSCORE', K.timers, lease) then
      table.insert(reply.lost, id)
      reply.store_id = call('HGET', K.stats, 'born') or nil
    else
      local ok, trouble = attempt(review_handover, id, runner[2])
      reply.errors.watch = not ok and trouble or reply.errors.watch
    end
  end
  for id, fields in pairs(request.notes) do
    local runner = read_json(K.runners, id)
    for field, value in pairs(runner and fields or {}) do runner[field] = value end
    if runner then call('HSET', K.runners, id, cjson.encode(runner)) end
  end
  if request.awaited then
    --- include: declarations
    keep_awaiting(unpack(request.awaited))
  end
  if request.reconnected then server_has_settled() end
end

local function run_timer(timer, kind, subject)
  call('ZREM', K.timers, timer)
  local again = timer_kinds[kind](subject)
  if again then call('ZADD', K.timers, 'LT', again, timer) end
  return again
end

-- The first that this version knows. Others are left for the code that set them.
local function next_timers()
  local known, offset = {}, 0
  repeat
    local page = call('ZRANGE', K.timers, offset, offset + 49, 'WITHSCORES')
    for i = 1, #page, 2 do
      local kind, subject = string.match(page[i], '^([^ ]+) ?(.*)$')
      if (timer_kinds[kind] or kind == 'schedule') and not contains(request.skip, page[i]) then
        table.insert(known, {page[i], tonumber(page[i + 1]), kind, subject})
      end
    end
    offset = offset + 50
  until #page < 100 or #known >= 25 or offset >= 5000
  return known
end

local function note_schedule(id, at)
  local schedule = queue_with(id).schedule
  schedule.name, schedule.at, schedule.armed = id, at, call('HEXISTS', K.schedules, id) == 1
  table.insert(reply.schedules, schedule)
end

-- Returns when the next is due, and whether any runner is being watched.
local function run_timers()
  local next_at, watching = now + 86400000, false
  for _, each in ipairs(next_timers()) do
    local timer, at, kind, subject = unpack(each)
    watching = watching or kind == 'watch'
    if at > now or over_budget() then
      if kind ~= 'lease' or at <= now then next_at = math.min(next_at, at) end
    elseif tonumber(call('ZSCORE', K.timers, timer)) ~= at then
      next_at = now -- an earlier timer has changed it
    elseif kind == 'watch' and not may_judge then
      next_at = math.min(next_at, now + WATCH_EVERY)
    elseif kind == 'schedule' and (tonumber(call('HGET', K.calls, 'hold')) or 0) > now then
      next_at = math.min(next_at, now + 100) -- a restore may yet bring back a tick that this would overlap
    else
      local ok, again
      if kind == 'schedule' then ok, again = attempt(note_schedule, subject, at) else ok, again = attempt(run_timer, timer, kind, subject) end
      if not ok then
        reply.errors[timer], again = again, now + AFTER_AN_ERROR
        call('ZADD', K.timers, again, timer)
      end
      if kind ~= 'schedule' or not ok then next_at = math.min(next_at, again or now) end
    end
  end
  return next_at, watching
end

local function note_work_for_keepers()
  --- include: holding queue/take
  for _, id in ipairs(call('SMEMBERS', K.quarantined)) do
    local queue = queue_with(id)
    if waiting_from(id, true) <= now and not (queue.paused or queue.merged_into) then table.insert(reply.quarantined, id) end
  end
  for _, abort in ipairs(call('SMEMBERS', K.aborts)) do
    local runner, id, ticket = string.match(abort, '^(.*) (.*) (.*)$')
    if call('HEXISTS', held_key(runner, id), ticket) == 0 then
      call('SREM', K.aborts, abort)
    elseif request.runners[runner] then
      table.insert(reply.aborts, {runner, ticket})
    end
  end
end

return transaction(function()
  heartbeat()
  local next_at, watching = run_timers()
  if watching then
    local ok, trouble = attempt(note_work_for_keepers)
    reply.errors.watch = not ok and trouble or reply.errors.watch
  end
  -- Work that has been claimable for a while may have had its wake-up dropped.
  local overdue = call('ZRANGEBYSCORE', K.due, '-inf', now - 1000)
  if #overdue > 0 then call('SPUBLISH', C.wake, table.concat(overdue, ' ')) end
  reply.inbox = call('EXISTS', K.inbox, K.inbox .. ':staged') > 0
  reply.next = math.max(next_at - now, 0)
  return cjson.encode(reply)
end)
