#!lua flags=no-writes
--- include: checked bury
-- Reply: JSON {now, names, runners, unrouted, inbox, facts}.
local runners = {}
for id, json in pairs(read_hash(K.runners)) do
  local runner = cjson.decode(json)
  runner.connected, runner.running = is_connected(runner), {}
  runner.silent = now + runner.lease - (tonumber(call('ZSCORE', K.chores, 'lease ' .. id)) or 0)
  for _, name in ipairs(call('SISMEMBER', K.holders, id) == 1 and runner.handlers or {}) do
    local held = call('HLEN', held_key(id, name))
    runner.running[name] = held > 0 and held or nil
  end
  table.insert(runners, runner)
end
local names = call('HKEYS', K.handlers)
if call('EXISTS', K.dead .. 'inbox') == 1 then table.insert(names, 'inbox') end
return cjson.encode({
  now = now, names = names, runners = runners, facts = read_hash(K.facts),
  unrouted = call('LLEN', K.unrouted) + call('LLEN', K.sorting) + call('ZCARD', K.delayed .. UNROUTED.name),
  inbox = call('LLEN', K.inbox) + call('LLEN', K.inbox .. ':staged'),
})
