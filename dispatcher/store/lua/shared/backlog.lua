--- include: release
-- Measuring a handler's backlog, in time that doesn't grow with it.

local function count_in(hash, name) return tonumber(call('HGET', hash, name)) or 0 end

local function backlog_of(name)
  local oldest = now
  local function consider(due) oldest = math.min(oldest, tonumber(due) or now) end

  local backlog = {waiting = count_in(K.behind, name), running = count_in(K.running, name)}
  backlog.behind_keys = backlog.waiting
  for _, list in ipairs({K.ready .. name, K.suspects .. name, K.intake .. name}) do
    local length = call('LLEN', list)
    if length > 0 then consider((parse(call('LINDEX', list, '0')))) end
    backlog.waiting = backlog.waiting + length
  end
  local function not_yet_due(shelf, due_times)
    local size = call('ZCARD', shelf)
    if size == 0 then return 0 end
    local due = call('ZCOUNT', shelf, '-inf', now)
    backlog.waiting = backlog.waiting + due
    consider(select(2, first_of(due_times)))
    return size - due
  end
  backlog.retrying = not_yet_due(K.retrying .. name, K.retrying_since .. name)
  backlog.delayed = backlog.retrying + not_yet_due(K.delayed .. name, K.delayed .. name)
  if backlog.behind_keys > 0 then consider(select(2, first_of(K.lanes .. name))) end
  for _, runner in ipairs(backlog.running > 0 and call('SMEMBERS', K.holders) or {}) do
    -- A runner that holds more than this holds quick events of much the same age.
    for _, ticket in ipairs(call('HRANDFIELD', held_key(runner, name), '128')) do
      consider(string.sub(ticket, 1, 13))
    end
  end
  backlog.lag = now - oldest
  return backlog
end
