#!lua flags=allow-oom
--- include: format transaction finding dedupe timers series_closing
-- Ends an event's deliveries that haven't started, and for an abort those that are running too.
-- ARGV: its id as JSON, its topic or '', an id for this call, and 'abort' or 'cancel'.
-- Reply: 1 if it ended any and none goes on, 2 if one goes on running, and otherwise 0.
local event_id, topic, call_id, action = unpack(ARGV)

local function cancel(delivery)
  local id = delivery.queue
  if delivery.ref then
    local due, state, body = remove_found(delivery)
    finish(id, due, state, body, 'purged')
  elseif delivery.listed then
    local due, state, body = unpack(delivery.listed)
    set_withdrawal(id, withdrawal_of(due, state, body), '')
    account_for(id, due, state, body, 'purged')
  elseif delivery.ticket then
    -- Its keeper learns of this as it sweeps, and whatever follows but success ends it.
    call('SADD', K.aborts, delivery.runner .. ' ' .. id .. ' ' .. delivery.ticket)
    call('SPUBLISH', C.keepers, '')
    close_series(id)
  end
end

return transaction(function()
  return counted_once(call_id, function()
    local found, reply = find_deliveries(event_id, topic, action == 'abort'), 1
    for _, delivery in ipairs(found) do
      cancel(delivery)
      if delivery.running then reply = 2 end
    end
    if found[1] and reply == 1 then forget_id(found[1].topic, event_id) end
    return found[1] and reply or 0
  end)
end)
