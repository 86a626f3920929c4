--- include: envelope_reading collections budget
-- A timed set keeps entries by time and finds them by id. It is two sorted sets: refs by time, and
-- entries in the order of their ids. A ref is a serial number, which breaks ties, and the id.

local function add_timed(set, at, due, state, body)
  local serial = string.format('%012x', call('HINCRBY', K.stats, 'serial', '1'))
  local id = state.unreadable and '"unreadable-' .. serial .. '"' or describe(body)
  call('ZADD', set, 'NX', string.format('%d', at), serial .. id)
  call('ZADD', set .. ':entries', 'NX', '0', id .. serial .. ' ' .. make_entry(due, state, body))
  return serial .. id
end

local function read_timed(set, ref)
  local prefix = string.sub(ref, 13) .. string.sub(ref, 1, 12)
  local member = starting_with(set .. ':entries', prefix, '1')[1]
  if not member then return nil end
  count_work(member)
  return string.sub(member, #prefix + 2), member
end

local function remove_timed(set, ref)
  local entry, member = read_timed(set, ref)
  call('ZREM', set, ref)
  if member then call('ZREM', set .. ':entries', member) end
  return entry
end

local function refs_of(set, id)
  local refs = starting_with(set .. ':entries', id, '100')
  for i, member in ipairs(refs) do refs[i] = string.sub(member, #id + 1, #id + 12) .. id end
  return refs
end
