--- include: queue/add next_of_key
-- Puts back entries that were taken from the front.
local function return_to_line(id, key, entries)
  for i = #entries, 1, -1 do
    if key then call('LPUSH', K.key_queue .. id .. ':' .. key, entries[i]) else enqueue(id, 'LPUSH', entries[i]) end
  end
  if key and entries[1] then note_front_of_key(id, key, entries[1], #entries) end
end
