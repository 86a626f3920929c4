#!lua
--- include: format transaction tracking options ordering timed_set groups dedupe gathering together
-- Publishes part of a group, skipping what an earlier call or try has published.
-- ARGV[1]: JSON {id, topic, sender, stamp, dedupe_for, summary, options, offset, last, waited, quiet,
-- checksums, tenants}; checksums[n] covers the items before the nth here. Then the bodies.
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
local stored = tonumber(group.count) or 0
if group.topic and group.topic ~= chunk.topic then
  return redis.error_reply('INVALID another topic, ' .. group.topic .. ', has a group with this id')
elseif group.sealed then
  return stored
elseif stored < chunk.offset then
  return redis.error_reply('INVALID Redis no longer has the start of this group')
elseif stored > chunk.offset + size and not chunk.last then
  return -1
elseif (tonumber(group.checksum) or 0) ~= chunk.checksums[stored - chunk.offset + 1] then
  return redis.error_reply('INVALID an earlier try with this id published ' .. stored
    .. ' items that differ from these. Give the same items in the same order, or a new id')
end

local function is_repeat()
  if chunk.dedupe_for then return is_known('group ' .. chunk.topic, chunk.sender, chunk.stamp, chunk.id, chunk.dedupe_for) end
  return chunk.sender ~= '' and call('ZADD', K.senders, 'GT', 'CH', chunk.stamp, chunk.sender) == 0
end

local function save_group(reached, deliveries, sealed)
  local key = K.group .. id
  call('HSET', key, 'topic', chunk.topic, 'count', chunk.offset + reached, 'checksum', chunk.checksums[reached + 1])
  call('HSETNX', key, 'started', published)
  call('HINCRBY', key, 'total', deliveries)
  call('HDEL', key, 'abandoned')
  if sealed then call('HSET', key, 'sealed', '1') end
  if not chunk.summary or group.ended then return call('ZADD', K.timers, now + keep_for, 'group ' .. id) end
  call('HSET', key, 'summary', chunk.summary)
  -- The summary has its group's headers and tenant.
  if size > 0 then call('HSETNX', key, 'headers', (headers_and_data(ARGV[2]))) end
  if not chunk.tenants and chunk.options.tenant then call('HSET', key, 'tenant', chunk.options.tenant) end
  call('ZADD', K.groups, 'NX', published, id)
  call('ZADD', K.timers, now + QUIET_PRODUCER, 'group ' .. id)
  journal_group(id)
  summarise_if_finished(id)
end

-- Nothing if any of them needs a publish of its own.
local function entries_if_alike(first, last, destinations)
  local options = chunk.options
  if first > last or chunk.tenants or options.tenant or options.track or options.unique or options.debounce or options.live
    or not can_go_together(destinations) then
    return nil
  end
  local due, state = apply_options(chunk.topic, options)
  local entries, head = {}, make_entry(due, state, '')
  for i = first, last do
    if due > now or #ARGV[1 + i] > LARGE_BYTES then return nil end
    entries[i - first + 1] = head .. ARGV[1 + i]
  end
  return entries
end

return transaction(function()
  if not group.topic and is_repeat() then return -2 end
  local deliveries, options, destinations, destinations_json = 0, chunk.options, route(chunk.topic)
  options.group, options.waited = chunk.summary and id, chunk.waited
  local reached = math.min(size, stored - chunk.offset + math.ceil(MOST_DELIVERIES / #destinations))
  local sealed = chunk.last and reached == size
  local first = stored - chunk.offset + 1
  local entries = entries_if_alike(first, reached, destinations)
  if entries then
    publish_together(chunk.topic, entries, destinations, destinations_json)
    deliveries, first = #entries * #destinations, reached + 1
  end
  counted_together(function()
    for i = first, reached do
      if chunk.tenants then options.tenant = chunk.tenants[i] or nil end
      local made = publish(chunk.topic, '', '', next(options) and options, ARGV[1 + i], destinations, destinations_json)
      deliveries = deliveries + made
    end
  end)
  -- A small group without a summary needs no record: `is_repeat` knows it.
  if group.topic or chunk.summary or not sealed then save_group(reached, deliveries, sealed) end
  return reached < size and -3 or -1
end)
