#!lua flags=allow-oom
--- include: format transaction finding debounce
-- Gives an event's deliveries that haven't started a new time. ARGV: its id as JSON, its topic or
-- '', an id for this call, and JSON {at} or {delay}. Reply: how many it moved.
local event_id, topic, call_id = unpack(ARGV)
local timing = cjson.decode(ARGV[4])
local at = math.max(timing.at or now + timing.delay, now)

local function move(delivery)
  local id = delivery.queue
  if delivery.listed then
    local due, state, body = unpack(delivery.listed)
    local retry_at = is_retry_with_key(state) and retry_time(at, state)
    set_withdrawal(id, withdrawal_of(due, state, body), retry_at or at)
    if retry_at then return note_change(id, 'retrying', due, state, body, {next_at = retry_at}) end
    state.published, state.lane = state.published or due, nil
    return note_change(id, at > now and 'delayed' or 'waiting', at, state, body)
  end
  local due, state, body = remove_found(delivery)
  if delivery.place == 'retrying' then return put_off_retry(id, at, due, state, body) end
  end_burst(state, body)
  state.published = state.published or due
  admit_again(id, at, state, body)
end

return transaction(function()
  return counted_once(call_id, function()
    local moved = 0
    for _, delivery in ipairs(find_deliveries(event_id, topic, false)) do
      if not delivery.running then
        move(delivery)
        moved = moved + 1
      end
    end
    return moved
  end)
end)
