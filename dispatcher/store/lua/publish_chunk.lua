#!lua
--- include: checked groups
-- Publishes part of a group, skipping what an earlier call or try has published.
-- ARGV[1]: JSON {id, topic, sender, stamp, dedupe_for, summary, options, offset, last, waited, quiet,
-- checksums}; checksums[n] covers the items before the nth here. Then the bodies.
-- Reply: -3 for this chunk again, -1 for the next. If the group was complete before: its size,
-- or -2 if that is unknown.
local chunk, size = cjson.decode(ARGV[1]), #ARGV - 1
local published = now - (chunk.waited or 0)
local QUIET_PRODUCER, MOST_DELIVERIES = 5 * 60000, 500

-- Only a summary's id is looked up alone; other groups may share theirs across topics.
local id = chunk.summary and chunk.id or chunk.topic .. ' ' .. chunk.id
local group, keep_for = read_hash(K.group .. id), chunk.dedupe_for or DAY
-- A stream that was silent for longer than its record is kept carries on.
if not (group.topic or chunk.summary) and chunk.offset > 0 and chunk.quiet + now - published >= keep_for then
  group = {topic = chunk.topic, count = chunk.offset, checksum = chunk.checksums[1]}
end
local count = tonumber(group.count) or 0
if group.topic and group.topic ~= chunk.topic then
  return redis.error_reply('INVALID another topic, ' .. group.topic .. ', has a group with this id')
elseif group.sealed then
  return count
elseif count < chunk.offset then
  return redis.error_reply('INVALID Redis no longer has the start of this group')
elseif count > chunk.offset + size and not chunk.last then
  return -1
elseif (tonumber(group.checksum) or 0) ~= chunk.checksums[count - chunk.offset + 1] then
  return redis.error_reply('INVALID an earlier try with this id published ' .. count
    .. ' items that differ from these. Give the same items in the same order, or a new id')
end
if not group.topic and is_repeat('group ' .. chunk.topic, chunk.sender, chunk.stamp, chunk.id, chunk.dedupe_for) then
  return done(-2)
end

local deliveries, options, handlers = 0, chunk.options, route(chunk.topic)
options.group, options.waited = chunk.summary and id, chunk.waited
local reached = math.min(size, count - chunk.offset + math.ceil(MOST_DELIVERIES / #handlers))
local sealed = chunk.last and reached == size
for i = count - chunk.offset + 1, reached do
  deliveries = deliveries + publish(chunk.topic, '', '', next(options) and options, ARGV[1 + i], handlers)
end

-- A small group without a summary needs no record: `is_repeat` knows it.
if group.topic or chunk.summary or not sealed then
  local key = K.group .. id
  call('HSET', key, 'topic', chunk.topic, 'count', chunk.offset + reached, 'checksum', chunk.checksums[reached + 1])
  call('HSETNX', key, 'started', published)
  call('HINCRBY', key, 'total', deliveries)
  call('HDEL', key, 'abandoned')
  if sealed then call('HSET', key, 'sealed', '1') end
  if not chunk.summary or group.ended then
    call('ZADD', K.chores, now + keep_for, 'group ' .. id)
  else
    call('HSET', key, 'summary', chunk.summary)
    call('ZADD', K.groups, 'NX', published, id)
    call('ZADD', K.chores, now + QUIET_PRODUCER, 'group ' .. id)
    summarise_if_finished(id)
  end
end
return done(reached < size and -3 or -1)
