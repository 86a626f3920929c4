#!lua flags=allow-oom
--- include: checked bury
-- Publishes what came through the inbox, an adopted list or an adopted channel, once. It only
-- moves data, so it runs when Redis is full.
-- ARGV[2]: JSON {reader, number, channel, runner}. Then for each entry: topic, sender, stamp,
-- options, body; or for a dead letter: '', '', '', the error, its bytes. Reply: 1 if applied.
local batch = cjson.decode(ARGV[2])
if batch.channel then
  -- Every subscriber hears the channel, and only one may store it.
  local leader_id = call('HGET', K.leaders, batch.channel)
  local leader = leader_id and leader_id ~= batch.runner and read_json(K.runners, leader_id)
  local caller = read_json(K.runners, batch.runner)
  if not caller or leader and leader.subscriber ~= caller.subscriber and is_connected(leader) then return 0 end
  call('HSET', K.leaders, batch.channel, batch.runner)
end
if call('ZADD', batch.channel and K.senders or K.readers, 'GT', 'CH', batch.number, batch.reader) == 0 then
  return 0
end
for i = 3, #ARGV, 5 do
  local topic, sender, stamp, options, body = unpack(ARGV, i, i + 4)
  if topic == '' then
    shelve_dead('inbox', now, now, {unreadable = true}, body, cjson.encode({error = options}))
  else
    publish(topic, sender, stamp, options ~= '' and cjson.decode(options), body)
  end
end
return done(1)
