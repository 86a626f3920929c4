--- include: envelope queue/add
-- Where a new delivery goes, or one whose delay is over. `state` and `entry` may be nil.
-- Returns whether a runner has it already.
local function admit(destination, due, state, body, entry)
  local id = destination.id
  entry = entry or make_entry(due, state, body)
  if due > now then
    --- include: timed_set timers
    add_timed(K.delayed .. id, due, due, state or {}, body)
    if id == 'unrouted' then set_timer('route-delayed', due) else notify(id, due) end
  elseif id == 'unrouted' then
    call('RPUSH', call('EXISTS', K.rerouting) == 1 and K.rerouting or K.unrouted, entry)
  elseif destination.intake then -- older events are being rerouted or merged in
    call('RPUSH', K.held_back .. id, entry)
  elseif destination.ordered then
    --- include: ordering
    line_up(destination, due, state or {}, body)
  elseif destination.takes and destination.takes(entry, state) then -- see direct_handover.lua
    return true
  else
    enqueue(id, 'RPUSH', entry, state)
  end
end
