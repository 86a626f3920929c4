-- Taking up idle runners' offers in a transaction; see handover.lua.
local function standing_offers() return call('ZRANGE', K.offers, '+inf', string.format('%d', now), 'BYSCORE', 'REV', 'LIMIT', '0', '32') end

-- Before its only event is published.
local function allow_direct_handovers(destinations)
  local offering
  for _, destination in ipairs(destinations) do
    if destination.attempts and call('EXISTS', K.ready .. destination.id, K.tenants .. destination.id) == 0 then
      offering = offering or standing_offers()
      if not offering[1] then return end
      --- include: direct_handover
      allow_handover(destination, offering, attempt)
    end
  end
end

-- At its end, if it may have made deliveries due.
local function hand_over_if_offered()
  local offering = wake_ups and standing_offers()
  if not (offering and offering[1]) then return end
  --- include: transaction claim handover
  local function claim_one(request, id)
    local taken = claim(request, {queue = id, most = 1, slots = 1})
    return taken[1], taken[2], queue_with(id).attempts
  end
  -- One that comes back would have spent its start, and wait a whole interval for the next.
  local function hand_over_unless_rated(id)
    local queue = queue_with(id) or {}
    local has_rate = queue.rate or queue.tenant_rate or queue.tenant_controls or queue.limit and queue.limit.rate
    return not has_rate and hand_over(offering, id, claim_one)
  end
  local due = {}
  for id, at in pairs(wake_ups) do due[#due + 1] = at <= now and id or nil end
  for _, id in ipairs(due) do
    if not attempt(hand_over_unless_rated, id) then notify(id, now) end
  end
end
