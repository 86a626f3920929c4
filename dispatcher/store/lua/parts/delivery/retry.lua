--- include: dead_letters retry_waits
-- How a held delivery leaves its runner, short of succeeding. Each function returns give_up's
-- reply if the delivery became a dead letter.
local CRASHES_BEFORE_ALONE, CRASHES_ALONE_BEFORE_DEAD, FREE_STOPS, LONGEST_BACKOFF = 2, 3, 2, 3600000

-- `entry` is given if its state hasn't changed.
local function put_back(id, due, state, body, details, entry)
  enqueue(id, 'LPUSH', entry or make_entry(due, state, body), state)
  if details or state.tracked then note_change(id, 'waiting', due, state, body, details) end
end

local function record_failure(id, failure)
  call('HSET', K.failures, id, string.format('{"at":%d,"error":', now) .. cjson.encode(failure.error) .. '}')
end

-- `failure`: error, traceback, place, jitter, and optionally after, asked, spared, final,
-- most_attempts, unreadable and alone.
local function fail(queue, due, state, body, failure)
  local id = queue.id
  state.crashes, state.alone = nil, failure.alone and 0 or nil
  failure.attempt = (state.attempts or 0) + 1
  if not failure.spared then
    state.attempts = failure.attempt
    count(id, 'failed', 1)
    record_failure(id, failure)
  end
  local exhausted = not failure.spared and state.attempts >= (failure.most_attempts or queue.attempts)
  if state.reply and (exhausted or not failure.asked) then
    answer_request(state.reply, cjson.encode({error = failure.error}))
    return finish(id, due, state, body, 'answered', failure)
  elseif failure.unreadable then
    -- Nothing can ever succeed on it, so it mustn't block its key.
    local whole = whole_body(state, body)
    finish(id, due, state, body, 'dead', failure)
    state.large = nil
    return add_dead(id, now, due, {unreadable = true}, failure.raw or make_entry(due, state, whole), cjson.encode({error = failure.error}))
  elseif failure.final or exhausted or state.unreadable then
    return give_up(queue, due, state, body, failure)
  end
  local backoff = queue.backoff * 2 ^ math.min(math.max((state.attempts or 0) - 1, 0), 40)
  local wait = failure.after or math.min(backoff * failure.jitter, math.max(LONGEST_BACKOFF, queue.backoff))
  state.error, failure.next_at = failure.error, retry_time(now + math.ceil(wait), state)
  if failure.next_at > now then
    add_retry(id, failure.next_at, due, state, body)
  else
    enqueue(id, 'RPUSH', make_entry(due, state, body), state)
  end
  note_change(id, 'retrying', due, state, body, failure)
end

-- Crashes spend no attempt: the cause may be a neighbour, or the machine.
local function crash(queue, due, state, body, cause)
  -- Handlers that were running together are parted first, which tells more than quarantine would.
  state.crashes = (state.crashes or 0) + (cause.parted and 0 or 1)
  state.alone = state.alone and state.alone + 1 or state.crashes >= CRASHES_BEFORE_ALONE and 0 or nil
  count(queue.id, 'crashed', 1)
  local failure = {error = 'Crashed: ' .. cause.error, traceback = cause.traceback, by = cause.by, crashed = true}
  if (state.alone or 0) < CRASHES_ALONE_BEFORE_DEAD then return put_back(queue.id, due, state, body, failure) end
  failure.error = failure.error .. ', also when it ran alone'
  record_failure(queue.id, failure)
  if state.reply then answer_request(state.reply, cjson.encode({error = failure.error})) end
  return give_up(queue, due, state, body, failure)
end

-- A run that a stop cut short. A deploy spends no attempt, but a run that is always cut must end.
local function stop(queue, due, state, body, failure)
  state.stops = (state.stops or 0) + 1
  count(queue.id, 'stopped', 1)
  if state.stops > FREE_STOPS then return fail(queue, due, state, body, failure) end
  record_failure(queue.id, failure)
  return put_back(queue.id, due, state, body, failure)
end

-- `outcome.kind`: returned (unstarted), quarantined (may have overrun), stopped, crashed or failed.
-- `outcome.together` is the size of its batch.
local function end_attempt(queue, entry, outcome)
  local kind, due, state, body = outcome.kind, parse(entry)
  if call('EXISTS', K.withdrawn .. queue.id) == 1 then
    -- An old snapshot can have it as running, though the record knows how it ended.
    --- include: withdrawals
    if end_if_withdrawn(queue.id, due, state, body) then return nil end
  end
  if outcome.aborted then return finish(queue.id, due, state, body, 'purged', {error = 'Aborted', by = outcome.by}) end
  if (outcome.together or 1) > 1 and kind ~= 'returned' and kind ~= 'quarantined' then
    -- Any one of the batch may be the cause, so halve it and blame none.
    state.split, state.alone = math.ceil(outcome.together / 2), outcome.alone and 0 or nil
    if kind == 'failed' then state.crashes = nil else count(queue.id, kind, 1) end
    return put_back(queue.id, due, state, body)
  end
  outcome.raw = outcome.unreadable and not (state.lane or state.large) and entry or nil
  if kind == 'failed' then return fail(queue, due, state, body, outcome) end
  if kind == 'crashed' then return crash(queue, due, state, body, outcome) end
  if kind == 'stopped' then return stop(queue, due, state, body, outcome) end
  if kind == 'quarantined' then state.alone = state.alone or 0 end
  put_back(queue.id, due, state, body, nil, kind == 'returned' and entry)
end
