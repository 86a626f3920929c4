#!lua flags=allow-oom
--- include: checked bury evict backlog
-- Stops a handler from receiving, and erases it once it is empty. ARGV[1]: its name.
-- Reply: 'served' if a subscriber still has it, 'emptying' or 'gone'.
local name = ARGV[1]
local handler = handler_named(name)
if not handler then return 'gone' end
for _, json in ipairs(call('HVALS', K.runners)) do
  local runner = cjson.decode(json)
  if contains(runner.handlers, name) and is_connected(runner) then return 'served' end
end
for digest, json in pairs(read_hash(K.declarations)) do
  local kept = {}
  for _, declared in ipairs(cjson.decode(json)) do
    if declared.name ~= name then table.insert(kept, declared) end
  end
  call('HSET', K.declarations, digest, cjson.encode(kept))
end
handler.dropped = true
save_handler(handler)
forget_routes()
local backlog = backlog_of(name)
if backlog.waiting + backlog.running + backlog.delayed + call('ZCARD', K.dead .. name) > 0 then
  return done('emptying')
end
erase_handler(name)
return done('gone')
