#!lua
--- include: publishing
-- Publishes events. Refused whole when Redis is full.
-- ARGV: for each, its topic, sender, stamp, body and options (JSON, '' or, for the last, left out).
-- Reply: 1.
local is_done = false
if #ARGV == 4 then
  -- With one list to push on, no transaction is needed: a read shows first that it is sound.
  local destinations, json = route(ARGV[1])
  local only, offering = destinations[1], nil
  is_done = not (destinations[2] or only.ordered or only.intake)
  if is_done then
    if call('LLEN', only.id == 'unrouted' and K.unrouted or K.ready .. only.id) == 0 then
      offering = call('ZRANGE', K.offers, '+inf', string.format('%d', now), 'BYSCORE', 'REV', 'LIMIT', '0', '32')
    end
    local is_offered = offering and offering[1]
    if is_offered and only.attempts then
      --- include: direct_handover
      allow_handover(only, offering, pcall)
    end
    publish(ARGV[1], ARGV[2], ARGV[3], false, ARGV[4], destinations, json)
    if only.takes or not is_offered then return send_wake_ups() or 1 end
  end
end

--- include: transaction offers gathering
return transaction(function()
  counted_together(function()
    local routed = {}
    for i = 1, is_done and 0 or #ARGV, 5 do
      local topic, sender, stamp, body, options = unpack(ARGV, i, i + 4)
      if topic ~= routed[1] then routed = {topic, route(topic)} end
      if #ARGV <= 5 then allow_direct_handovers(routed[2]) end
      publish(topic, sender, stamp, options and options ~= '' and cjson.decode(options), body, routed[2], routed[3])
    end
  end)
  hand_over_if_offered()
  return 1
end)
