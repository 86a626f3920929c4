#!lua flags=allow-oom
--- include: checked declarations
-- An operator's controls, which outlast deploys. ARGV[1]: JSON {name, paused} or {name, limit =
-- {rate, max_running, lasts}}; false clears one. Reply: 0 if there is no such handler.
local change = cjson.decode(ARGV[1])
local handler = handler_named(change.name)
if not handler then return 0 end
if change.paused ~= nil then handler.paused = change.paused or nil end
if change.limit ~= nil then
  handler.limit = change.limit or nil
  if change.limit and change.limit.lasts then handler.limit.ends = now + change.limit.lasts end
end
save_handler(handler)
return done(1)
