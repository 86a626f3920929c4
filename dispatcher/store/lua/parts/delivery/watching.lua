-- A runner has begun to hold deliveries, so other subscribers must notice soon if it dies. A claim
-- tells every keeper. A hand-over tells a few idle peers, so that a lone event stays cheap among
-- many; if it lasts, the `watch` timer tells the rest.
local FEW = 3

local function tell_a_few_peers(request)
  if #(request.offering or {}) <= FEW then return false end
  local is_asked, told = {[request.subscriber] = true}, 0
  for _, other in ipairs(request.offering) do
    local peer = call('HGET', K.serves .. other, ' subscriber') or request.subscriber
    if not is_asked[peer] then
      is_asked[peer], told = true, told + math.min(redis.call('SPUBLISH', C.keeper .. peer, ''), 1)
      if told == FEW then return true end
    end
  end
end

local function start_watching(request)
  -- Idle heartbeats are too far apart to tell a reconnect from a death.
  call('ZADD', K.timers, 'XX', now + request.lease, 'lease ' .. request.runner)
  local is_new = call('ZADD', K.timers, 'LT', 'CH', now + 500, 'watch') == 1
  if not is_new and call('HEXISTS', K.stats, 'few_watch') == 0 then return end
  if tell_a_few_peers(request) then return call('HSETNX', K.stats, 'few_watch', now) end
  call('HDEL', K.stats, 'few_watch')
  call('SPUBLISH', C.keepers, '')
end
