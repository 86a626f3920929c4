--- include: finish queues retry_waits
-- A delivery that is deep in a list is withdrawn by a note, which is read when it comes up. The
-- note is the outcome to count, '' if that has been done, or the time to which it is put off.

-- No `note` removes it.
local function set_withdrawal(id, name, note)
  local put_off = (tonumber(note) and 1 or 0) - (tonumber(call('HGET', K.withdrawn .. id, name)) and 1 or 0)
  if put_off ~= 0 then add_to(K.put_off, id, put_off) end
  if note then call('HSET', K.withdrawn .. id, name, note) else call('HDEL', K.withdrawn .. id, name) end
end

-- An unrouted one goes by way of its timer, which looks for its handlers again.
local function admit_again(id, due, state, body)
  if id == 'unrouted' then due = math.max(due, now + 1) end
  admit(queue_with(id) or {id = id}, due, state, body)
  note_change(id, due > now and 'delayed' or 'waiting', due, state, body)
end

local function put_off_retry(id, at, due, state, body)
  at = math.max(retry_time(at, state), now)
  add_retry(id, at, due, state, body)
  note_change(id, 'retrying', due, state, body, {next_at = at})
end

-- For a delivery that has just left its list. Returns its note, if it was withdrawn.
local function end_if_withdrawn(id, due, state, body)
  local note = call('HGET', K.withdrawn .. id, withdrawal_of(due, state, body))
  if not note then return false end
  set_withdrawal(id, withdrawal_of(due, state, body), nil)
  if note == '' then
    pass_key_on(id, state, body)
    let_go_of_data(state)
  elseif tonumber(note) and is_retry_with_key(state) then
    put_off_retry(id, tonumber(note), due, state, body)
  elseif tonumber(note) then
    pass_key_on(id, state, body)
    state.published, due = state.published or due, math.max(tonumber(note), now)
    admit_again(id, due, state, body)
  else
    finish(id, due, state, body, note)
  end
  return note
end

-- For a delivery that has gone to another queue, in a merge or its rollback.
local function note_move(id, target, name, due, state, body)
  if state.tracked then
    --- include: tracking
    track(target.id, name, due, state, body, {})
    track(id, nil, due, state, body, {})
  end
  note_change(id, name, due, state, body, {to = target.id, is_tracked = true})
end
