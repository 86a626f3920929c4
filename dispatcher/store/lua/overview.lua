#!lua flags=no-writes
--- include: format holding presence queues
-- Reply: JSON {now, names, runners, unrouted, inbox, outgoing, stats}.
local names, name_of, runners = {}, {}, {}
for id, json in pairs(read_hash(K.queues)) do
  -- Only a renamed queue's record needs decoding.
  name_of[id] = string.find(json, '"name":"' .. id .. '"', 1, true) and id or cjson.decode(json).name
  -- One that has been merged is kept for a while, empty, in case its code comes back.
  local is_merged = string.find(json, '"merged_into":', 1, true) and call('SISMEMBER', K.merging, id) == 0
  if not is_merged then table.insert(names, name_of[id]) end
end
for id, json in pairs(read_hash(K.runners)) do
  local runner, is_holder = cjson.decode(json), call('SISMEMBER', K.holders, id) == 1
  runner.connected, runner.running = is_connected(runner), {}
  runner.silent = now + runner.lease - (tonumber(call('ZSCORE', K.timers, 'lease ' .. id)) or 0)
  -- Old code serves a renamed handler under its present name.
  runner.present_names = {}
  for i, queue_id in ipairs(runner.queues or runner.handlers) do
    local name, held = name_of[queue_id] or queue_id, is_holder and call('HLEN', held_key(id, queue_id)) or 0
    if held > 1 and call('ZSCORE', K.series .. queue_id, id) then held = 1 end
    runner.present_names[runner.handlers[i]], runner.running[name] = name, held > 0 and held or nil
  end
  table.insert(runners, runner)
end
if call('EXISTS', K.dead .. 'inbox') == 1 then table.insert(names, 'inbox') end
return cjson.encode({
  now = now, names = names, runners = runners, stats = read_hash(K.stats),
  unrouted = call('LLEN', K.unrouted) + call('LLEN', K.rerouting) + call('ZCARD', K.delayed .. 'unrouted')
    - call('HLEN', K.withdrawn .. 'unrouted'),
  outboxes = read_hash(K.outboxes),
  unreleased_since = tonumber(call('ZRANGEBYSCORE', K.outbox_tokens, '0', '+inf', 'WITHSCORES', 'LIMIT', '0', '1')[2]),
  inbox = call('LLEN', K.inbox) + call('LLEN', K.inbox .. ':staged'),
  outgoing = call('LLEN', K.outgoing) + call('LLEN', K.outgoing_failed),
})
