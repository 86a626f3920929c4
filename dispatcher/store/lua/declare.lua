#!lua flags=allow-oom
--- include: checked catch_up
-- Puts an app's declaration in force, and with a runner, starts that runner's lease.
-- ARGV[1]: JSON {app, digest, runner}. ARGV[2]: the handlers, as JSON.
-- Reply: when the store was born, or nil while an earlier declaration is still being caught up.
local request = cjson.decode(ARGV[1])
local digest, runner = request.digest, request.runner
if call('EXISTS', K.sorting, K.moving) > 0 and catch_up() then return done(false) end

local app = read_json(K.apps, request.app) or {digests = {}, names = {}}
if runner then
  call('HSET', K.runners, runner.id, cjson.encode(runner))
  call('HSETNX', K.calls, runner.id, '0')
  call('ZADD', K.chores, now + runner.lease, 'lease ' .. runner.id)
  app.started = digest
  -- Only the code that a pin was set against may restart without ending it.
  if app.pinned == digest or not contains(app.pinned_against, digest) then app.pinned = nil end
end
local live = live_digests()
if not runner then
  app.pinned, app.pinned_against = not live[digest] and digest or nil, {app.started}
  for _, other in ipairs(app.digests) do
    if live[other] then table.insert(app.pinned_against, other) end
  end
end
keep_digests(app, function(other) return other ~= digest and (live[other] or other == app.pinned) end)
table.insert(app.digests, digest)
call('HSET', K.declarations, digest, ARGV[2])
apply_declarations(request.app, app)

call('ZADD', K.chores, 'NX', now + 60000, 'tidy')
-- A long member ends the compact encoding, in which each publish would scan up to 128 senders.
call('ZADD', K.senders, '+inf', string.rep('-', 65))
call('HSETNX', K.facts, 'born', now)
return done(call('HGET', K.facts, 'born'))
