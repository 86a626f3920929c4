#!lua
--- include: publishing
--- usually: publish
--- inline: route is_repeat make_entry push_ready admit tally
-- Publishes events. Refused whole when Redis is full.
-- ARGV: for each, its topic, sender, stamp, options (JSON or '') and body. Reply: 1.
for i = 1, #ARGV, 5 do
  local topic, sender, stamp, options, body = unpack(ARGV, i, i + 4)
  publish(topic, sender, stamp, options ~= '' and cjson.decode(options), body)
end
return rings and done(1) or 1
