#!lua
--- include: publishing
-- Delivers a request to its one responder: the only match, or the only one that names the topic.
-- ARGV: topic, sender, stamp, body, options. Reply: the candidates' names.
local topic, sender, stamp, body, options = unpack(ARGV)
local responders, exact, names = route(topic), {}, {}
if responders[1].unrouted then return {} end
for _, responder in ipairs(responders) do
  for _, pattern in ipairs(handler_named(responder.name).topics) do
    if pattern == topic then table.insert(exact, responder) end
  end
end
if #exact > 0 then responders = exact end
if #responders == 1 then publish(topic, sender, stamp, cjson.decode(options), body, responders) end
for i, responder in ipairs(responders) do names[i] = responder.name end
return done(names)
