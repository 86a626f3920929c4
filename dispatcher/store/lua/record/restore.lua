#!lua
--- include: record/reader transaction withdrawals dead_letters retry_waits tracking timers unique
-- Puts deliveries in the state that the record has for them. Refused when Redis is full.
-- ARGV[2]: what to journal, by which the record learns that this was done. Then for each: its queue,
-- its entry, and '' if Redis lacks it and it only waits, or else JSON {state, stale (Redis has an
-- older state of it), at, error, traceback, place, result, group, counted, dedupe_until}.
-- Reply: 1, or 0 if the record has first to read on.
local last_step = tonumber(call('HGET', K.stats, 'restored_at')) or -1
if has_lost_writes or last_step >= request.offset then return 0 end
local has_delayed_unrouted = call('EXISTS', K.delayed .. 'unrouted') == 1
local OUTCOMES = {succeeded = 'succeeded', expired = 'expired', cancelled = 'purged'}

local function take_its_key(queue, state, body)
  local key = queue.ordered and select(3, describe(body)) or '0'
  state.lane = key ~= '0' and take_key(queue.id, key) or nil
  return state.lane or key == '0'
end

local function put_back(queue, due, state, body, was)
  local blocks = state.lane
  state.lane, state.large, state.burst, state.was_unique = nil, nil, nil, nil
  if state.unique then
    local name = unique_name(body)
    if has_unique_key(name, state.unique) then
      count_unique(state, body, 1)
    elseif state.unique == true or state.unique > now then -- or it would take the key from its successor
      take_unique_key(name, state.unique, 1)
    end
  end
  if was.state == 'dead' and blocks and not take_its_key(queue, state, body) then
    -- An old snapshot has an earlier event of its key, so it waits its turn, and fails again.
    was.state = 'waiting'
    note_change(queue.id, 'waiting', state.published or due, state, body)
    admit(queue, due, state, body)
  elseif was.state == 'dead' then
    add_dead(queue.id, was.at, due, state, body, cjson.encode({error = was.error or '', traceback = was.traceback, place = was.place}))
  elseif was.state == 'retrying' and take_its_key(queue, state, body) then
    add_retry(queue.id, was.at or now, due, state, body)
  else
    admit(queue, due, state, body)
  end
end

-- The record knows of this already, and could take a second report for another use of the id.
local function details_of(was, state)
  return {result = was.result, error = was.error, attempt = was.state == 'dead' and state.attempts or nil, is_journaled = true}
end

local function restore_absent(queue, due, state, body, was)
  local event_id, topic = describe(body)
  if was.dedupe_until then call('ZADD', K.seen, 'GT', was.dedupe_until, topic .. event_id) end
  if not OUTCOMES[was.state] then put_back(queue, due, state, body, was) end
  if state.tracked then track(queue.id, was.state, due, state, body, details_of(was, state)) end
  if was.counted then count_in_group(was.group, was.counted, was.result and {stored_result(queue.id, body, was.result)}) end
end

-- Its place and ref, unless it is in a list or held.
local function find_timed(id, due, state, body)
  local event_id, name = describe(body), withdrawal_of(due, state, body)
  for place, set in pairs({delayed = K.delayed .. id, retrying = K.retrying .. id, dead = K.dead .. id}) do
    for _, ref in ipairs(refs_of(set, event_id)) do
      if withdrawal_of(parse(read_timed(set, ref))) == name then return place, ref end
    end
  end
end

local function take_out(id, place, ref)
  if place == 'delayed' then return parse(remove_timed(K.delayed .. id, ref)) end
  return parse(((place == 'dead' and remove_dead or remove_retry)(id, ref)))
end

local function restore_stale(queue, due, state, body, was)
  local id, outcome = queue.id, OUTCOMES[was.state]
  local name, place, ref = withdrawal_of(due, state, body), find_timed(id, due, state, body)
  local unrouted = not place and has_delayed_unrouted and select(2, find_timed('unrouted', due, state, body))
  if was.dedupe_until then
    local event_id, topic = describe(body)
    call('ZADD', K.seen, 'XX', was.dedupe_until, topic .. event_id)
  end
  if unrouted then -- it has found its handlers since, and must come up to meet their withdrawals
    call('ZADD', K.delayed .. 'unrouted', now, unrouted)
    set_timer('route-delayed', now)
  end
  if outcome and place then
    local its_due, its_state, its_body = take_out(id, place, ref)
    finish(id, its_due, its_state, its_body, outcome, details_of(was, state))
  elseif outcome then
    set_withdrawal(id, name, '')
    state.group, state.unique = was.counted and was.group, state.unique or state.was_unique
    account_for(id, due, state, body, outcome, details_of(was, state))
  elseif place == 'retrying' and was.state == 'retrying' then
    call('ZADD', K.retrying .. id, was.at or now, ref)
    notify(id, was.at or now)
  elseif not place and (due > now or unrouted or tonumber(call('HGET', K.withdrawn .. id, name))) then
    -- It was rescheduled in its list.
    local retry_at = was.state == 'retrying' and was.at
    set_withdrawal(id, name, math.max(retry_at or due, now))
    if state.tracked and not retry_at then track(id, due > now and 'delayed' or 'waiting', due, state, body, {}) end
  elseif place == 'delayed' or place and was.state ~= 'dead' then
    -- It was rescheduled, or retried by hand.
    local _, its_state, its_body = take_out(id, place, ref)
    its_state.published, its_state.attempts = state.published, state.attempts
    if due > now then pass_key_on(id, its_state, its_body) end
    if its_state.lane then call('SREM', K.blocked .. id, (select(3, describe(body)))) end
    local is_retrying = was.state == 'retrying' and (its_state.lane or take_its_key(queue, its_state, its_body))
    its_state.error = state.error
    if its_state.tracked then track(id, is_retrying and 'retrying' or due > now and 'delayed' or 'waiting', due, its_state, its_body, {}) end
    if is_retrying then
      add_retry(id, was.at or now, due, its_state, its_body)
    elseif its_state.lane then
      enqueue(id, 'RPUSH', make_entry(due, its_state, its_body), its_state)
    else
      admit(queue, due, its_state, its_body)
    end
  end
  -- Failures that Redis forgot are met again. A snapshot from before a merge has it in its former queue.
  if was.state == 'dead' and (place or state.merged and find_timed(state.merged, due, state, body)) ~= 'dead' then
    note_change(id, 'waiting', due, state, body)
  end
end

local queues = {}
local function queue_for(id)
  queues[id] = queues[id] or {id = id, ordered = (queue_with(id) or {}).ordered}
  return queues[id]
end

return transaction(function()
  call('HSET', K.stats, 'restored_at', (call('HGET', K.stats, 'journal_start') or 0) + call('STRLEN', K.journal))
  journal('R' .. ARGV[2])
  for i = 3, #ARGV, 3 do
    local queue, entry, was = queue_for(ARGV[i]), ARGV[i + 1], ARGV[i + 2]
    if was == '' and not queue.ordered and queue.id ~= 'unrouted' and due_if_stateless(entry) then
      enqueue(queue.id, 'RPUSH', entry)
    else
      was = was == '' and {state = 'waiting'} or cjson.decode(was)
      local due, state, body = parse(entry)
      local restore = was.stale and restore_stale or restore_absent
      restore(queue, due, state, body, was)
    end
  end
  return 1
end)
