#!lua
--- include: transaction publishing queues offers
-- Delivers a request to its one responder: the only match, or the only one that names the topic.
-- ARGV: topic, sender, stamp, body, options. Reply: the candidates' names.
local topic, sender, stamp, body, options = unpack(ARGV)
local responders, exact, names = route(topic), {}, {}
if responders[1].id == 'unrouted' then return {} end
for _, responder in ipairs(responders) do
  for _, pattern in ipairs(queue_with(responder.id).topics) do
    if pattern == topic then table.insert(exact, responder) end
  end
end
if #exact > 0 then responders = exact end
for i, responder in ipairs(responders) do names[i] = queue_with(responder.id).name end
return transaction(function()
  if #responders == 1 then
    local json = cjson.encode(responders)
    allow_direct_handovers(responders)
    publish(topic, sender, stamp, cjson.decode(options), body, responders, json)
  end
  hand_over_if_offered()
  return names
end)
