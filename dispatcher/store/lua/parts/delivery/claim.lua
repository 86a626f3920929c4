--- include: transaction queues limits holding hold queue/take envelope_reading
-- Taking deliveries for a runner, within the queue's limits.
local MOST_BYTES, MOST_DROPPED, MOST_TRACKED = 2 ^ 20, 100, 200
local sub, NO_STATE, track_once_defined = string.sub, ',0,\n', nil

-- Returns tickets and entries in turn: as the runner gets them, and as they are held.
local function take(request, want, queue, most, has_withdrawals)
  local id, batched = queue.id, want.batch_size and not request.alone
  local taken, held, size, bytes, dropped, step = {}, nil, 0, 0, {}, 1
  -- Formatting each ticket's place would cost as much as storing its entry.
  local infix, digits = ':' .. request.call .. (batched and ':0' or ':'), {'0', '1', '2', '3', '4', '5', '6', '7', '8', '9'}
  local infix_and_tens, last_due = infix, nil
  local most_bytes, dropped_before = MOST_BYTES * (batched and 16 or 1), 0
  -- Neighbours often have the same state, and one that needed nothing isn't parsed again.
  local examines_all, simple_state = has_withdrawals or queue.splitting, NO_STATE
  local allowance, spend = function() return math.huge end, nil
  if queue.tenant_max_running or queue.tenant_rate or queue.tenant_controls then
    --- include: tenant_limits
    allowance, spend = tenant_limits(queue)
  end

  local function is_full() return size >= most or bytes >= most_bytes or dropped_before + #dropped >= MOST_DROPPED end

  local function belongs_elsewhere(state, body)
    --- include: splitting
    return former_queue_of(queue, state, body)
  end

  -- Returns its due time and what the runner gets, or nothing if it isn't to run now.
  local function examine(entry, list)
    local due, state, body = parse(entry)
    if (tonumber(state.expires) or now + 1) <= now
      or has_withdrawals and call('HEXISTS', K.withdrawn .. id, withdrawal_of(due, state, body)) == 1 then
      dropped[#dropped + 1] = entry
      return nil
    elseif queue.splitting and belongs_elsewhere(state, body) then
      dropped[#dropped + 1] = entry
      return nil
    elseif batched and state.split then
      -- A batch that was split stays that small.
      most = math.min(most, state.split)
      if size >= most then return nil, call('LPUSH', list, entry) end
    end
    if state.tracked then
      track_once_defined = track_once_defined or (function()
        --- include: tracking
        return track
      end)()
      track_once_defined(id, 'running', due, state, body, {})
      most = batched and most or math.min(most, MOST_TRACKED)
    end
    if not (state.tracked or state.large or state.expires or state.split or state.unreadable) then
      simple_state = string.match(entry, '^%[%d+(,[^\n]+\n)') or NO_STATE
    end
    due = string.format('%d', due)
    if not state.large then return due, entry end
    --- include: large_data
    return due, whole_entry(entry, true)
  end

  local function take_from(list, share, tenant)
    local popped, first = 0, size + 1
    while popped < share and not is_full() do
      -- Sizes are unknown until popped, so step by what the last ones suggest.
      local asked = math.min(step, most - size, share - popped)
      local entries = call('LPOP', list, string.format('%d', asked))
      if not entries then break end
      popped = popped + #entries
      for _, entry in ipairs(entries) do
        local due, whole = sub(entry, 2, 14), entry
        if examines_all or sub(entry, 15, 18) ~= NO_STATE and sub(entry, 15, 14 + #simple_state) ~= simple_state
          or due ~= last_due and string.find(due, '%D') then
          due, whole = examine(entry, list)
        end
        if due then
          size, bytes, last_due = size + 1, bytes + #whole, due
          if size % 10 == 0 then infix_and_tens = string.format('%s%d', infix, size / 10) end
          taken[2 * size - 1], taken[2 * size] = due .. infix_and_tens .. digits[size % 10 + 1], whole
          if whole ~= entry then held = held or {}; held[2 * size] = entry end
        elseif whole then
          popped = popped - 1
        end
      end
      if not batched then step = math.max(1, math.min(64, math.floor(MOST_BYTES / 4 * size / (bytes + 1)))) end
    end
    if spend and tenant and spend(tenant, size - first + 1) then
      for i = first, size do taken[2 * i - 1] = taken[2 * i - 1] .. 't' end
    end
    return popped, is_full()
  end

  repeat
    dropped_before, dropped = dropped_before + #dropped, {}
    take_waiting(id, request.alone, math.max(want.usual_cost or 1, 0.001), allowance, take_from)
    if dropped[1] then
      --- include: withdrawals
      for _, entry in ipairs(dropped) do
        local due, state, body = parse(entry)
        local former = queue.splitting and not has_expired(state) and belongs_elsewhere(state, body)
        if end_if_withdrawn(id, due, state, body) then -- nothing more to do
        elseif former then
          pass_key_on(id, state, body)
          admit(former, due, state, body)
          note_move(id, former, 'waiting', due, state, body)
        else
          finish(id, due, state, body, 'expired')
        end
      end
    end
  until not dropped[1] or is_full()
  for i = 1, held and #taken or 0 do held[i] = held[i] or taken[i] end
  return taken, held or taken
end

-- Runners hear of it only if it is earlier than they believe.
local function set_due(id, at)
  if wake_ups then wake_ups[id] = nil end
  local believed = tonumber(call('ZSCORE', K.due, id))
  if at == math.huge then
    if believed then call('ZREM', K.due, id) end
  elseif not believed or at < believed and believed > now then
    notify(id, at)
  elseif at > now then
    call('ZADD', K.due, at, id)
  end
end

-- `want.most` may look ahead; `want.slots` is how many could start at once. Returns the tickets and
-- entries, and when there is more to claim (math.huge: not until a wake-up).
local function claim(request, want)
  local id = want.queue
  local queue = queue_with(id)
  if not queue or queue.paused or queue.merged_into or queue.sorting then
    set_due(id, math.huge)
    return {}, math.huge
  end
  local next_timed, has_withdrawals = math.huge, false
  if call('EXISTS', K.retrying .. id, K.delayed .. id, K.withdrawn .. id) > 0 then
    --- include: promote
    next_timed, has_withdrawals = promote(queue), call('EXISTS', K.withdrawn .. id) == 1
  end
  local max_running, rate, limit_ends = limits_in_force(queue.limit, queue.max_running, queue.rate)
  local limited = max_running or rate or queue.tenant_max_running or queue.tenant_rate
  local calls, free = limited and want.slots or want.most, math.huge
  if max_running then
    --- include: max_running
    -- Quarantined deliveries keep their slots, or a busy handler would never leave them one.
    free = math.max(max_running - slots_in_use(queue) - (request.alone and 0 or quarantined_count(id)), 0)
    calls = math.min(calls, free)
  end
  local batch_size = request.alone and 1 or want.batch_size
  local most = math.min(batch_size and math.min(calls, 1) * batch_size or calls, 1000)

  local taken, held, next_start = nil, nil, now
  if rate then
    --- include: rates
    local shared = string.sub(rate.name, 1, 7) == 'shared ' and not request.alone
    local allowed, start, free_since = rate_allows(rate.name, rate.interval)
    local turn_at = shared and allowed > 0 and wait_for_turn(queue, rate, free_since)
    if turn_at or allowed == 0 then most = 0 elseif not want.batch_size then most = math.min(most, allowed) end
    taken, held = take(request, want, queue, most, has_withdrawals)
    if taken[1] then start = spend_rate(rate.name, rate.interval, start, #taken / 2) end
    if shared then pay_for_turn(queue, rate, #taken / 2, waiting_from(id) <= now) end
    next_start = turn_at or math.max(now, math.ceil(start))
  else
    taken, held = take(request, want, queue, most, has_withdrawals)
  end

  local size = #taken / 2
  if size == 1 and (want.followers or 0) > 0 and (max_running or queue.ordered) and not (rate or batch_size or has_withdrawals
    or queue.tenant_max_running or queue.tenant_rate or queue.tenant_controls or queue.splitting or format == '1') then
    --- include: series
    begin_series(request, id, held, want.followers, max_running)
    for i = #taken + 1, #held do taken[i] = held[i] end
  end
  if free <= (batch_size and math.min(size, 1) or size) then next_start = math.huge end
  if next_start > now then next_start = math.min(next_start, limit_ends or math.huge) end
  local waiting_at = waiting_from(id, request.alone)
  local at = math.min(math.max(waiting_at, next_start), waiting_at <= now and math.huge or next_timed)
  if request.alone then
    -- One that expired in quarantine has given up the slot that was kept for it.
    if max_running then notify(id, now) end
    at = waiting_at <= now and math.min(next_start, now + 100) or math.huge
  else
    -- What was put off just now has notified for its own time.
    if has_withdrawals and waiting_at > now then
      at = math.min(at, select(2, first_of(K.delayed .. id)) or at, select(2, first_of(K.retrying .. id)) or at)
    end
    set_due(id, at)
  end
  if size > 0 then
    hold(request, id, held, size)
    on_error(function()
      for i = 1, #held, 2 do redis.call('HDEL', held_key(request.runner, id), held[i]) end
    end)
  end
  return taken, at
end
