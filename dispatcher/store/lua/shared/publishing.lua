--- include: admit
-- Publishing one event, for every door: calls, emits, the inbox, summaries.

local function count(counter) call('HINCRBY', K.facts, counter, '1') end

-- An id that the caller gave may be an old one from anywhere, so of a sender's events it matches
-- only the very last.
local function is_known(topic, sender, stamp, id, remember_for)
  local known = (tonumber(call('ZSCORE', K.seen, topic .. id)) or 0) > now
  if sender ~= '' then
    known = known or tonumber(call('ZSCORE', K.senders, sender)) == tonumber(stamp)
    call('ZADD', K.senders, 'GT', stamp, sender)
  end
  if known then count('duplicates') else call('ZADD', K.seen, now + remember_for, topic .. id) end
  return known
end

-- A sender has one event in flight, so a stamp that isn't its newest is a resend.
local function is_repeat(topic, sender, stamp, id, remember_for)
  return remember_for and is_known(topic, sender, stamp, id, remember_for)
    or not remember_for and sender ~= '' and call('ZADD', K.senders, 'GT', 'CH', stamp, sender) == 0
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

-- Returns when the event is due and its state, or nil if it is skipped. `waited` is time in the spool.
local function apply_options(topic, options, body, deliveries)
  local published = now - (options.waited or 0)
  local due = options.debounce and debounce(topic, body, options, published) or published
  if options.unique and call('HSETNX', K.unique, topic .. select(3, describe(body)), deliveries) == 0 then
    return count('not_unique')
  end
  due = math.max(due, options.at or published + (options.delay or 0))
  return due, {
    published = due ~= published and published or nil,
    expires = options.expires_at or options.expires_in and published + options.expires_in,
    unique = options.unique, burst = options.debounce and due > now or nil,
    group = options.group, reply = options.reply,
  }
end

-- `options` is false for none, and `sender` is '' if the call is safe to repeat in another way.
-- `handlers` replaces the topic's own. Returns the number of deliveries made.
local function publish(topic, sender, stamp, options, body, handlers)
  if not handlers then handlers = route(topic) end
  local remember_for = options and options.dedupe_for
  local repeated = is_repeat(topic, sender, stamp, remember_for and describe(body), remember_for)
  local due, state, deliveries = not repeated and now, nil, options and options.live and 0 or #handlers
  if due and options then due, state = apply_options(topic, options, body, deliveries) end
  if due then
    local entry = make_entry(due, state, body)
    for i = 1, deliveries do
      local handler = handlers[i]
      admit(handler, due, state, body, entry)
      if not handler.unrouted then tally(handler.name, 'arrived', 1) end
    end
    if due <= now then call('PUBLISH', C.topic .. topic, entry) end
  end
  return due and deliveries or 0
end
