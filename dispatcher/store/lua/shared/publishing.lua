--- include: admit
-- Publishing one event, for every door: calls, emits, the inbox, summaries.

local function count(counter) call('HINCRBY', K.facts, counter, '1') end

-- A sender has one event in flight, so a stamp that isn't its newest is a resend. An id that the
-- caller gave may be an old one from anywhere, and matches only the sender's very last.
local function is_repeat(topic, sender, stamp, id, remember_for)
  if not remember_for then
    return sender ~= '' and call('ZADD', K.senders, 'GT', 'CH', stamp, sender) == 0
  end
  local repeated = (tonumber(call('ZSCORE', K.seen, topic .. id)) or 0) > now
  if sender ~= '' then
    repeated = repeated or tonumber(call('ZSCORE', K.senders, sender)) == tonumber(stamp)
    call('ZADD', K.senders, 'GT', stamp, sender)
  end
  if repeated then count('duplicates') else call('ZADD', K.seen, now + remember_for, topic .. id) end
  return repeated
end

-- Refs, and their handlers. After a rename they are with the handlers that the topic reaches now.
local function waiting_copies(topic, burst)
  local copies, names = {}, {unpack(burst.handlers)}
  for _, handler in ipairs(route(topic)) do table.insert(names, handler.name) end
  for _, name in ipairs(names) do
    for _, ref in ipairs(refs_of(K.delayed .. name, burst.id)) do
      local _, state, body = parse(look(K.delayed .. name, ref))
      if state.burst and select(2, describe(body)) == topic then copies[ref] = name end
    end
  end
  return copies
end

-- Replaces the burst's waiting event, and returns when the new one is due.
local function debounce(topic, body, options, published)
  local id, _, key = describe(body)
  local burst = call('HGET', K.bursts, topic .. key)
  burst = burst and cjson.decode(burst)
  local latest = published + options.longest_wait
  if burst and burst.due > now then
    latest = burst.latest
    for ref, name in pairs(waiting_copies(topic, burst)) do
      unshelve(K.delayed .. name, ref)
      if name ~= UNROUTED.name then tally(name, 'skipped', 1) end
    end
    count('debounced')
  end
  burst = {id = id, latest = latest, due = math.min(published + options.debounce, latest), handlers = {}}
  for i, handler in ipairs(route(topic)) do burst.handlers[i] = handler.name end
  if burst.due > now then
    call('HSET', K.bursts, topic .. key, cjson.encode(burst))
  else
    call('HDEL', K.bursts, topic .. key)
  end
  return burst.due
end

-- Returns the number of deliveries made. `handlers` replaces the topic's own.
local function publish(topic, options, body, published, handlers)
  handlers = handlers or route(topic)
  local due, state = published, {}
  if options.live then
    handlers = {}
  elseif next(options) then
    if options.unique then
      if call('HSETNX', K.unique, topic .. select(3, describe(body)), #handlers) == 0 then
        count('not_unique')
        return 0
      end
    elseif options.debounce then
      due = debounce(topic, body, options, published)
    end
    due = math.max(due, options.at or published + (options.delay or 0))
    state = {
      published = due ~= published and published or nil,
      expires = options.expires_at or options.expires_in and published + options.expires_in,
      unique = options.unique, burst = options.debounce and due > now or nil,
      group = options.group, reply = options.reply,
    }
  end
  for _, handler in ipairs(handlers) do
    admit(handler, due, state, body)
    if handler ~= UNROUTED then tally(handler.name, 'arrived', 1) end
  end
  if due <= now then call('PUBLISH', C.topic .. topic, string.format('[%d,0,\n', published) .. body) end
  return #handlers
end

-- An event as Python sends it: `options` is JSON, or '' for none. `waited` is time in the spool.
local function publish_once(topic, sender, stamp, options, body)
  route(topic)
  options = options == '' and {} or cjson.decode(options)
  local id = options.dedupe_for and describe(body)
  if is_repeat(topic, sender, stamp, id, options.dedupe_for) then return 0 end
  return publish(topic, options, body, now - (options.waited or 0))
end
