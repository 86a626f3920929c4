--- include: finish
-- How a held delivery leaves its runner, short of succeeding.
local CRASHES_BEFORE_ALONE, CRASHES_ALONE_BEFORE_DEAD, LONGEST_BACKOFF = 2, 3, 3600000

local function held_key(runner, name) return K.held .. runner .. ':' .. name end

-- A ticket is "<due>:<call>:<place in that call>".
local function ticket_order(ticket)
  local call_number, place = string.match(ticket, ':(%d+):(%d+)$')
  return tonumber(call_number), tonumber(place)
end

-- What a runner holds of one handler, in the order claimed.
local function holdings(runner, name)
  local flat, held = call('HGETALL', held_key(runner, name)), {}
  for i = 1, #flat, 2 do
    local call_number, place = ticket_order(flat[i])
    held[#held + 1] = {ticket = flat[i], entry = flat[i + 1], call = call_number, place = place}
  end
  table.sort(held, function(a, b) return a.call < b.call or a.call == b.call and a.place < b.place end)
  return held
end

-- An operator's limit replaces the declared one while it lasts.
local function limits_of(handler)
  local limit = handler.limit
  if not limit or limit.ends and limit.ends <= now then limit = {} end
  return limit.max_running or handler.max_running, limit.rate or handler.rate, limit.ends
end

local function free_slots(handler, freed)
  add_to(K.running, handler.name, -freed)
  if limits_of(handler) then ring(handler.name, now) end
end

local function record_failure(name, failure)
  call('HSET', K.failures, name, cjson.encode({error = failure.error, at = now}))
end

-- `failure`: error, traceback, jitter, and optionally after, asked, spared, final, unreadable,
-- together (the size of its batch) and alone.
local function fail(handler, entry, failure)
  local name, due, state, body = handler.name, parse(entry)
  state.crashes, state.alone = nil, failure.alone and 0 or nil
  if (failure.together or 1) > 1 then
    -- Any one of the batch may be the cause, so halve it and blame none.
    state.split = math.ceil(failure.together / 2)
    return make_ready(name, 'LPUSH', due, state, body)
  end
  if not failure.spared then
    state.attempts = (state.attempts or 0) + 1
    tally(name, 'failed', 1)
    record_failure(name, failure)
  end
  local exhausted = not failure.spared and state.attempts >= handler.attempts
  if state.reply and (exhausted or not failure.asked) then
    answer_request(state.reply, cjson.encode({error = failure.error}))
    return finish(name, state, body, 'answered')
  elseif failure.unreadable then
    -- Nothing can ever succeed on it, so it mustn't block its key.
    local led_lane = state.lane
    finish(name, state, body, 'dead')
    if led_lane then entry = make_entry(due, state, body) end
    return shelve_dead(name, now, due, {unreadable = true}, entry, cjson.encode({error = failure.error}))
  elseif failure.final or exhausted or state.unreadable then
    return give_up(handler, due, state, body, failure)
  end
  local backoff = handler.backoff * 2 ^ math.min(math.max((state.attempts or 0) - 1, 0), 40)
  local wait = failure.after or math.min(backoff * failure.jitter, math.max(LONGEST_BACKOFF, handler.backoff))
  local at = math.min(now + math.ceil(wait), state.expires or math.huge)
  state.error = failure.error
  call('ZADD', K.retrying_since .. name, due, shelve(K.retrying .. name, at, due, state, body))
  ring(name, at)
end

local function unshelve_retry(name, ref)
  call('ZREM', K.retrying_since .. name, ref)
  return unshelve(K.retrying .. name, ref)
end

-- Crashes spend no attempt: the cause may be a neighbour, or the machine.
local function crash(handler, entry, cause)
  local due, state, body = parse(entry)
  state.crashes = (state.crashes or 0) + 1
  state.alone = state.alone and state.alone + 1 or state.crashes >= CRASHES_BEFORE_ALONE and 0 or nil
  tally(handler.name, 'crashed', 1)
  if (state.alone or 0) < CRASHES_ALONE_BEFORE_DEAD then
    return make_ready(handler.name, 'LPUSH', due, state, body)
  end
  local failure = {error = 'Crashed: ' .. cause.error .. ', also when it ran alone', traceback = cause.traceback}
  record_failure(handler.name, failure)
  if state.reply then answer_request(state.reply, cjson.encode({error = failure.error})) end
  give_up(handler, due, state, body, failure)
end

-- `verdict.kind`: returned (unstarted, or stopped), isolated (may have overrun), crashed or failed.
local function release(handler, entry, verdict)
  if verdict.kind == 'failed' then return fail(handler, entry, verdict) end
  if verdict.kind == 'crashed' then return crash(handler, entry, verdict) end
  local due, state, body = parse(entry)
  if verdict.kind == 'isolated' then state.alone = state.alone or 0 end
  make_ready(handler.name, 'LPUSH', due, state, body)
end
