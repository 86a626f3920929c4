--- include: outgoing together
-- Publishing what an outcome's successes have emitted, in order; see worker/successes.py.
-- Neighbours that can go together wait for `send`.
local function emitter(outcome)
  local source, ends, topics, all_options = outcome.queue, outcome.emitted_until, outcome.emitted.topics, outcome.emitted.options
  local entries, waiting, topic, destinations, json, are_alike = {}, 0, nil, nil, nil, nil
  local before_cause, after_cause = string.match(make_entry(now, {cause = 0}, ''), '^(.*)0(}.*)$')

  local function send()
    if waiting > 0 then publish_together(topic, entries, destinations, json) end
    entries, waiting = {}, 0
  end

  -- Those of the success at that place. Options that are only a cause are its JSON.
  local function emit(place)
    local first = (ends[place - 1] or 0) + 1
    if first <= ends[place] then refuse_emits_if_full(source) end
    for i = first, ends[place] do
      local options, body = all_options[i], ARGV[outcome.emitted.bodies + i - 1]
      if topics[i] ~= topic then
        send()
        topic, destinations, json = topics[i], route_once(topics[i])
        are_alike = can_go_together(destinations)
      end
      local is_cause = type(options) == 'string'
      if is_cause and are_alike and #body <= LARGE_BYTES and can_publish_now() then
        waiting = waiting + 1
        entries[waiting] = journal_cap and before_cause .. options .. after_cause .. body or make_entry(now, nil, body)
        count_room(body, #destinations, 0.25)
      else
        send()
        publish_or_hold(topic, '', '', is_cause and {cause = cjson.decode(options)} or options, body, source)
      end
    end
  end
  return emit, send
end
