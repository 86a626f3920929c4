#!lua
--- include: publishing
--- inline: ring done route is_repeat make_entry push_ready admit tally publish
-- Publishes events. Refused whole when Redis is full.
-- ARGV: for each, its topic, sender, stamp, body and options (JSON, '' or, for the last, left out).
-- Reply: 1.
for i = 1, #ARGV, 5 do
  local topic, sender, stamp, body, options = unpack(ARGV, i, i + 4)
  publish(topic, sender, stamp, options and options ~= '' and cjson.decode(options), body)
end
if rings then done() end
return 1
