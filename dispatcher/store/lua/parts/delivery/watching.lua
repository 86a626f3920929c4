-- A runner has begun to hold deliveries, so another subscriber must notice soon if it dies. A claim
-- tells every keeper. A hand-over tells one idle peer, so that a lone event stays cheap.
local function tell_a_peer(request)
  for _, other in ipairs(request.offering or {}) do
    local peer = call('HGET', K.serves .. other, ' subscriber')
    if peer and peer ~= request.subscriber and redis.call('SPUBLISH', C.keeper .. peer, '') > 0 then return true end
  end
end

local function start_watching(request)
  -- Idle heartbeats are too far apart to tell a reconnect from a death.
  call('ZADD', K.timers, 'XX', now + request.lease, 'lease ' .. request.runner)
  local is_new = call('ZADD', K.timers, 'LT', 'CH', now + 500, 'watch') == 1
  if not is_new and call('HEXISTS', K.stats, 'few_watch') == 0 then return end
  if tell_a_peer(request) then return call('HSET', K.stats, 'few_watch', '1') end
  call('HDEL', K.stats, 'few_watch')
  call('SPUBLISH', C.keepers, '')
end
