--- include: release
-- Emptying a handler step by step, for a purge or a rename.

local function pop_shelf(shelf, remove)
  local ref, at = first_of(shelf)
  return ref and (remove(ref) or ''), at
end

local function pop_list(list, before)
  local entry = call('LINDEX', list, '0')
  if not entry then return nil end
  local due, state = parse(entry)
  return (state.unreadable or (state.published or due) <= before) and call('LPOP', list)
end

-- The next delivery that is neither running nor dead, in an order that keeps each key's order.
-- What joined a list after `before` stays.
local function pop_waiting(name, before)
  local entry = call('LPOP', K.suspects .. name)
    or pop_shelf(K.retrying .. name, function(ref) return unshelve_retry(name, ref) end)
    or pop_list(K.ready .. name, before)
  if not entry then
    local key, due = first_of(K.lanes .. name)
    entry = key and due and due < math.huge and due <= before and next_in_lane(name, key)
      or pop_list(K.intake .. name, before)
      or pop_shelf(K.delayed .. name, function(ref) return unshelve(K.delayed .. name, ref) end)
  end
  if not entry then return nil end
  charge(entry)
  local due, state, body = parse(entry)
  leave_lane(name, state, body)
  return due, state, body
end

local function erase_handler(name)
  call('UNLINK', K.tally .. name, K.totals .. name, K.minutes .. name, K.hours .. name)
  for _, hash in ipairs({K.handlers, K.failures, K.schedules}) do call('HDEL', hash, name) end
  for _, set in ipairs({K.suspected, K.moving, K.catching_up}) do call('SREM', set, name) end
  call('HDEL', K.facts, 'drained ' .. name)
  call('ZREM', K.due, name)
  call('ZREM', K.chores, 'roll ' .. name)
  loaded[name] = false
  if rings then rings[name] = nil end
end
