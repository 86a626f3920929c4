-- The end of every claim: these tickets and entries, in turn, are now the runner's, and
-- that many count as `running`. A hand-over's request has the runners that were `offering`.
local function hold(request, id, held, running)
  if request.offering then call('HSET', K.handed, request.runner, string.format('%s %d %s %s', request.call, now, id, held[1])) end
  if call('SADD', K.holders, request.runner) == 1 then
    --- include: watching
    start_watching(request)
  end
  call('HINCRBY', K.running, id, running or '1')
  -- Several are written directly, since reading each field first would double their cost.
  local write = held[3] and redis.call or call
  write('HSET', K.held .. request.runner .. ':' .. id, unpack(held))
end
