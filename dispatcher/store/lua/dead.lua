#!lua flags=allow-oom
--- include: checked release
-- Retries or deletes dead letters. ARGV: 'retry' or 'delete', a handler, refs.
-- Reply: how many refs it got through, and how many of those were there.
local action, name = ARGV[1], ARGV[2]
local handler, read, changed = handler_named(name), 0, 0
while 3 + read <= #ARGV and not tired() do
  local entry = unshelve_dead(name, ARGV[3 + read])
  read = read + 1
  if entry then
    local due, state, body = parse(entry)
    changed = changed + 1
    if action == 'delete' then
      leave_lane(name, state, body)
    else
      local fresh = {published = state.published or due, lane = state.lane, unreadable = state.unreadable}
      if fresh.lane then
        call('SREM', K.blocked .. name, (select(3, describe(body))))
        make_ready(name, 'RPUSH', now, fresh, body)
      else
        admit(handler, now, fresh, body)
      end
      tally(name, 'arrived', 1)
    end
  end
end
return done({read, changed})
