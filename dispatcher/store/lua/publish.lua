#!lua
--- include: publishing
-- Publishes events. Refused whole when Redis is full.
-- ARGV[2..]: for each, its topic, sender, stamp, options and body. Reply: 1.
for i = 2, #ARGV, 5 do publish_once(ARGV[i], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3], ARGV[i + 4]) end
return done(1)
