--- include: routing admit counters journal
-- Publishing one event, from any source: calls, emits, the inbox, schedules, summaries.

-- `options` is false for none, and `sender` is '' if the call is safe to repeat in another way.
-- `destinations` replaces the topic's own. Returns the number of deliveries made.
local function publish(topic, sender, stamp, options, body, destinations, destinations_json)
  if not destinations then destinations, destinations_json = route(topic) end
  if options and options.dedupe_for then
    --- include: dedupe
    if is_known(topic, sender, stamp, describe(body), options.dedupe_for) then return 0 end
  elseif sender ~= '' and call('ZADD', K.senders, 'GT', 'CH', stamp, sender) == 0 then
    return 0 -- a sender has one event in flight, so a stamp that isn't its newest is a resend
  end
  local due, state, deliveries = now, nil, options and options.live and 0 or #destinations
  if options then
    --- include: options
    if format == '1' then options.track = nil end -- its subscribers would never update a status
    due, state = apply_options(topic, options, body, destinations)
    if not due then return 0 end
  end
  local entry = make_entry(due, state, body)
  local stored_entry = entry
  if deliveries > 1 and #body > LARGE_BYTES and format ~= '1' then
    --- include: large_data
    state = state or {}
    body = store_once(state, body, deliveries)
    stored_entry = make_entry(due, state, body)
  end
  for i = 1, deliveries do
    local id = destinations[i].id
    if id ~= 'unrouted' then count(id, 'arrived', 1) end
    local is_running = admit(destinations[i], due, state, body, stored_entry)
    if state and state.tracked then
      --- include: tracking
      track(id, is_running and 'running' or due > now and 'delayed' or 'waiting', due, state, body, {})
    end
  end
  if journal_cap and deliveries > 0 then
    journal('P' .. (destinations_json or cjson.encode(destinations)) .. (options and options.dedupe_for or '') .. '\n', entry)
  end
  if due <= now then call('PUBLISH', C.topic .. topic, entry) end
  return deliveries
end
