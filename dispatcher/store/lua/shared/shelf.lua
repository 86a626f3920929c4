--- include: entry
-- A shelf keeps entries by time and finds them by id. It is two sorted sets: refs by time, and
-- entries in the order of their ids. A ref is a serial number, which breaks ties, and the id.

local function shelve(shelf, at, due, state, body)
  local serial = string.format('%012x', call('HINCRBY', K.facts, 'serial', '1'))
  local id = state.unreadable and '"unreadable-' .. serial .. '"' or describe(body)
  call('ZADD', shelf, string.format('%d', at), serial .. id)
  call('ZADD', shelf .. ':entries', '0', id .. serial .. ' ' .. make_entry(due, state, body))
  return serial .. id
end

local function starting_with(sorted_set, prefix, most)
  return call('ZRANGEBYLEX', sorted_set, '[' .. prefix, '(' .. prefix .. '\255', 'LIMIT', '0', most)
end

local function look(shelf, ref)
  local prefix = string.sub(ref, 13) .. string.sub(ref, 1, 12)
  local member = starting_with(shelf .. ':entries', prefix, '1')[1]
  if not member then return nil end
  charge(member)
  return string.sub(member, #prefix + 2), member
end

local function unshelve(shelf, ref)
  local entry, member = look(shelf, ref)
  call('ZREM', shelf, ref)
  if member then call('ZREM', shelf .. ':entries', member) end
  return entry
end

local function refs_of(shelf, id)
  local refs = starting_with(shelf .. ':entries', id, '100')
  for i, member in ipairs(refs) do refs[i] = string.sub(member, #id + 1, #id + 12) .. id end
  return refs
end
