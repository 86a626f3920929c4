#!lua flags=allow-oom
--- include: checked evict
-- One step of deleting what is neither running nor dead. ARGV[2..]: a handler or 'unrouted', and
-- the most to delete. Reply: how many it deleted.
local name, most, purged = ARGV[2], tonumber(ARGV[3]), 0
while purged < most and not tired() do
  local entry = name == UNROUTED.name and (call('LPOP', K.unrouted) or call('LPOP', K.sorting))
  local due, state, body
  if entry then
    charge(entry)
    due, state, body = parse(entry)
  else
    due, state, body = pop_waiting(name)
  end
  if not due then break end
  finish(name, state, body, 'purged')
  purged = purged + 1
end
return done(purged)
