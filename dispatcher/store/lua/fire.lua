#!lua flags=allow-oom
--- include: checked release
-- Fires a schedule and sets its next time. Of all who saw it due, only the first does.
-- ARGV[1]: JSON {name, topic, body, at, next}. Without `body` it only sets the time; without `at`
-- it is an operator's trigger. Reply: 1 if an event was published.
local firing = cjson.decode(ARGV[1])
local name = firing.name
local handler, chore = handler_named(name), 'schedule ' .. name
if firing.at then
  if tonumber(call('ZSCORE', K.chores, chore)) ~= firing.at then return 0 end
  call('ZREM', K.chores, chore)
  plan_chore(chore, firing.next)
  call('HSETNX', K.schedules, name, '')
elseif is_repeat(firing.topic, '', '', describe(firing.body), 60000) then
  return 1
end
if not firing.body then return 0 end

-- Ticks that nobody has taken coalesce, even where runs may overlap.
local untaken = call('EXISTS', K.ready .. name) == 1
local options = {unique = not handler.schedule.overlap or nil}
if untaken or options.unique and call('HEXISTS', K.unique, firing.topic .. '0') == 1 then
  -- A failing run is tried again at each tick, however long its backoff has grown.
  local ref = first_of(K.retrying .. name)
  if ref then
    call('ZADD', K.retrying .. name, 'LT', now, ref)
    ring(name, now)
  end
  tally(name, 'skipped', 1)
  return done(0)
end
publish(firing.topic, '', '', options, firing.body, {handler})
call('HSET', K.schedules, name, now)
return done(1)
