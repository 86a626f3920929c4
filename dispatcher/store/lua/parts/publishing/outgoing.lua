--- include: publishing timers budget
-- Publishing from scripts that must run when Redis is full. What doesn't fit, in Redis or in this
-- script's time, waits once in the outgoing list, in order, and a timer publishes it.
local DELIVERIES_PER_SCRIPT, ROOM_WHEN_FULL = 600, 2 ^ 19
local room, deliveries_made, is_waiting, routed = nil, 0, nil, {}

local function has_room()
  if not room then
    local info = redis.pcall('INFO', 'memory')
    local used, most = string.match(type(info) == 'string' and info or '', 'used_memory:(%d+).*\nmaxmemory:(%d+)')
    room = most and most ~= '0' and most - used or math.huge
  end
  return room > 0
end

local function count_room(body, deliveries, share_of_the_work)
  room = room - (#body + 200) * (#body > LARGE_BYTES and 2 or deliveries)
  deliveries_made = deliveries_made + deliveries * share_of_the_work + #body / 8192
end

-- Neighbours often share a topic.
local function route_once(topic)
  if topic ~= routed[1] then routed = {topic, route(topic)} end
  return routed[2], routed[3]
end

local function publish_counted(topic, sender, stamp, options, body)
  count_room(body, publish(topic, sender, stamp, options, body, route_once(topic)), 1)
end

local function can_publish_now()
  is_waiting = is_waiting or is_waiting == nil and call('EXISTS', K.outgoing, K.outgoing_failed) > 0
  return has_room() and deliveries_made < DELIVERIES_PER_SCRIPT and not is_waiting
end

local function is_holding_back() return call('EXISTS', K.outgoing) == 1 end

-- `source` is the queue whose handler emitted it, if any.
local function publish_or_hold(topic, sender, stamp, options, body, source)
  if can_publish_now() then return publish_counted(topic, sender, stamp, options, body) end
  room = room - #body
  if call('RPUSH', K.outgoing, cjson.encode({topic, sender, stamp, options or false, now}) .. '\n' .. body) == 1 then
    set_timer('outgoing', now)
  end
  if source and not has_room() then
    -- Its handler gets no more work for now, or the list would grow without limit.
    call('SADD', K.waiting_for_room, source)
    call('HSET', K.calls, 'full', '1')
  end
end

-- A queue whose emits are waiting for room settles no more of them. Its runner keeps those.
local function refuse_emits_if_full(source)
  if not has_room() and call('SISMEMBER', K.waiting_for_room, source) == 1 then error({err = 'FULL'}) end
end

-- A full Redis still takes a little for queues that have nothing, so that it drains.
local function make_room_if_idle(topic)
  --- include: queue/inspect
  local idle = true
  for _, destination in ipairs((route(topic))) do
    local id = destination.id
    call('SREM', K.waiting_for_room, id)
    idle = idle and measure_waiting(id) + call('HEXISTS', K.running, id) + call('HEXISTS', K.behind, id) == 0
  end
  if idle then room = ROOM_WHEN_FULL end
  return idle
end

-- Returns when to go on, if any are left, and why some can't be published, if so. A topic that
-- meets an error waits in a list of its own, so that it keeps its order and holds up no other.
local function publish_held(attempt_step)
  local trouble
  for _, list in ipairs({K.outgoing_failed, K.outgoing}) do
    local held = call('LINDEX', list, '0')
    while held do
      if deliveries_made >= DELIVERIES_PER_SCRIPT then return now, trouble end
      local split = string.find(held, '\n', 1, true)
      local topic, sender, stamp, options, at = unpack(cjson.decode(string.sub(held, 1, split)))
      local ok = list == K.outgoing_failed or call('SISMEMBER', K.failing_topics, topic) == 0
      if ok and not (has_room() or select(2, attempt_step(make_room_if_idle, topic))) then return now + 10, trouble end
      if options then options.waited = (options.waited or 0) + now - at end
      if ok then
        local cause
        ok, cause = attempt_step(publish_counted, topic, sender, stamp, options, string.sub(held, split + 1))
        trouble = not ok and cause or trouble
      end
      if not ok and list == K.outgoing_failed then break end
      call('LPOP', list)
      if not ok then
        call('RPUSH', K.outgoing_failed, held)
        call('SADD', K.failing_topics, topic)
      end
      deliveries_made, work_done, held = deliveries_made + 1, work_done + 1, call('LINDEX', list, '0')
    end
    if not held then call('UNLINK', list == K.outgoing and K.waiting_for_room or K.failing_topics) end
  end
  call('HDEL', K.calls, 'full')
  return trouble and now + 1000, trouble
end
