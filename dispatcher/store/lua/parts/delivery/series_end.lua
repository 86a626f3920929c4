--- include: holding counters series_place series_return
-- A runner's next call ends its series, and so does its own end; see series.lua.

-- Puts back those after `place`. Returns the tickets of the others, and their key.
local function shorten_series(runner, id, place)
  local held, tickets, unstarted = held_key(runner, id), {}, {}
  local of_its_call = string.format(':%d:(%%d+)f?$', place / 1000)
  for _, ticket in ipairs(call('HKEYS', held)) do
    local its_place = string.match(ticket, of_its_call, 14)
    if its_place then tickets[its_place + 0] = ticket end
  end
  local _, first, first_body = parse(call('HGET', held, tickets[1]))
  local key, has_aborts = first.lane and select(3, describe(first_body)), call('EXISTS', K.aborts) == 1
  for i = place % 1000 + 1, #tickets do
    local entry = call('HGET', held, tickets[i])
    if has_aborts and was_aborted(runner, id, tickets[i]) then
      --- include: finish
      local due, state, body = parse(entry)
      account_for(id, due, state, body, 'purged', {error = 'Aborted'})
    else
      unstarted[#unstarted + 1] = entry
    end
  end
  if tickets[place % 1000 + 1] then call('HDEL', held, unpack(tickets, place % 1000 + 1)) end
  return_to_line(id, key, unstarted)
  return {unpack(tickets, 1, math.min(place % 1000, #tickets))}, key
end

-- Leaves the runner holding only the delivery that it had reached, as if claimed alone. `reached` is
-- its own word for that, and then it journals the successes itself.
local function end_series(runner, id, reached)
  local confirmed, held = confirmed_place(runner, id), held_key(runner, id)
  if confirmed == 0 then return end
  call('ZREM', K.series .. id, runner)
  local tickets, key = shorten_series(runner, id, reached or confirmed)
  local is_unawaited, ticket = #tickets < (reached or 0) % 1000, table.remove(tickets)
  local due, state, body = parse(call('HGET', held, ticket))
  state.lane = key and true or nil
  if is_unawaited then -- Redis lost confirmations, and then closed it; the runner won't settle this one
    let_go(runner, queue_with(id), ticket)
    enqueue(id, 'LPUSH', make_entry(due, state, body), state)
  elseif key then
    call('HSET', held, ticket, make_entry(due, state, body))
  end
  if not tickets[1] then return end
  if reached then
    count(id, 'succeeded', #tickets)
    -- Last, and direct: noting how to undo it would double its cost.
    return redis.call('HDEL', held, unpack(tickets))
  end
  --- include: finish
  for _, entry in ipairs(call('HMGET', held, unpack(tickets))) do
    local its_due, its_state, its_body = parse(entry)
    account_for(id, its_due, its_state, its_body, 'succeeded', {attempt = 1})
  end
  call('HDEL', held, unpack(tickets))
end
