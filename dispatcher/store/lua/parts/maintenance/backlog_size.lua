--- include: queue/inspect holding
-- Measuring a queue's backlog, in time that doesn't grow with it.

local function backlog_of(id)
  local function count_in(hash) return tonumber(call('HGET', hash, id)) or 0 end
  local waiting, oldest = measure_waiting(id)
  local function consider(due) oldest = math.min(oldest, tonumber(due) or now) end

  local backlog = {behind_keys = count_in(K.behind), running = count_in(K.running)}
  backlog.waiting = math.max(waiting + backlog.behind_keys - call('HLEN', K.withdrawn .. id), 0)
  for _, runner in ipairs(backlog.running > 0 and call('ZRANGE', K.series .. id, '0', '-1') or {}) do
    --- include: series_place
    backlog.waiting = backlog.waiting + call('HLEN', held_key(runner, id)) - confirmed_place(runner, id) % 1000
  end
  backlog.listed = waiting -- those that were withdrawn too, since a claim must clear them
  if backlog.behind_keys > 0 then consider(select(2, first_of(K.busy_keys .. id))) end
  if backlog.waiting == 0 then oldest = now end
  backlog.behind_keys = math.min(backlog.behind_keys, backlog.waiting)
  local function not_yet_due(set, due_times)
    local size = call('ZCARD', set)
    if size == 0 then return 0 end
    local due = call('ZCOUNT', set, '-inf', now)
    backlog.waiting, backlog.listed = backlog.waiting + due, backlog.listed + due
    consider(select(2, first_of(due_times)))
    return size - due
  end
  backlog.retrying = not_yet_due(K.retrying .. id, K.retrying_since .. id)
  backlog.delayed = backlog.retrying + not_yet_due(K.delayed .. id, K.delayed .. id) + count_in(K.put_off)
  for _, runner in ipairs(backlog.running > 0 and call('SMEMBERS', K.holders) or {}) do
    -- A runner that holds more than this holds quick events of much the same age.
    for _, ticket in ipairs(call('HRANDFIELD', held_key(runner, id), '128')) do
      consider(string.sub(ticket, 1, 13))
    end
  end
  backlog.lag = now - oldest
  return backlog
end
