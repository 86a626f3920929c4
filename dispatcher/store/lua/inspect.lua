#!lua flags=no-writes
--- include: checked history
-- ARGV: handlers' names. Reply: for each, its record and its backlog as JSON.
local reply = {}
for i, name in ipairs(ARGV) do
  local handler, backlog = handler_named(name) or {name = name}, backlog_of(name)
  backlog.dead, backlog.blocked_keys = call('ZCARD', K.dead .. name), call('SCARD', K.blocked .. name)
  backlog.totals = read_hash(K.totals .. name)
  for _, measures in pairs(tallied_minutes(name)) do
    for measure, count in pairs(measures) do
      if not string.find(measure, ':') then backlog.totals[measure] = (backlog.totals[measure] or 0) + count end
    end
  end
  local failure = call('HGET', K.failures, name)
  backlog.last_failure = failure and cjson.decode(failure) or nil
  backlog.drained = tonumber(call('HGET', K.facts, 'drained ' .. name))
  backlog.max_running, backlog.rate = limits_of(handler)
  if handler.schedule then
    backlog.last_run = tonumber(call('HGET', K.schedules, name))
    backlog.next_run = tonumber(call('ZSCORE', K.chores, 'schedule ' .. name))
  end
  reply[i] = cjson.encode({handler = handler, backlog = backlog})
end
return reply
