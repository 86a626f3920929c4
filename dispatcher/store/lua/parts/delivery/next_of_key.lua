--- include: envelope_reading
-- The front of the list that waits behind a key; see ordering.lua.
local function note_front_of_key(id, key, first, change)
  call('ZADD', K.busy_keys .. id, first and (due_if_stateless(first) or parse(first)) or '+inf', key)
  if call('HINCRBY', K.behind, id, change) <= 0 then call('HDEL', K.behind, id) end
end

local function several_of_key(id, key, most)
  local list = K.key_queue .. id .. ':' .. key
  local entries = call('LPOP', list, most) or {}
  if entries[1] then note_front_of_key(id, key, call('LINDEX', list, '0'), entries[2] and -#entries or '-1') end
  return entries
end

local function next_of_key(id, key) return several_of_key(id, key, '1')[1] end
