#!lua flags=allow-oom
--- standalone
-- Sets a batch of a producer's list aside for one reader. It lives in that list's slot.
-- KEYS: the list, its staged entries, and the stage's record.
-- ARGV: the command that pops the oldest, and the number of a published batch to drop.
-- Reply: {} if the list is empty, {0} while another reader has a batch, or {number, epoch, entries}.
local list, staged, record = unpack(KEYS)
local pop, published = unpack(ARGV)
local READER_LEASE, MOST_ENTRIES, MOST_BYTES = 1000000, 200, 2 ^ 20
local call = redis.call

local batch = call('HMGET', record, 'number', 'epoch', 'taken')
if batch[1] == published then call('DEL', staged) end
local entries = call('LRANGE', staged, '0', '-1')
local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]
if #entries > 0 then
  if math.abs(now - batch[3]) < READER_LEASE then return {0} end
else
  local bytes = 0
  while #entries < MOST_ENTRIES and bytes < MOST_BYTES do
    local entry = call(pop, list)
    if not entry then break end
    table.insert(entries, entry)
    bytes = bytes + #entry
  end
  if #entries == 0 then return {} end
  call('RPUSH', staged, unpack(entries))
  -- Numbers must rise even if the clock steps back or a failover forgets the last one.
  batch[1] = string.format('%d', math.max((tonumber(batch[1]) or 0) + 1, now))
  batch[2] = batch[2] or batch[1]
end
call('HSET', record, 'number', batch[1], 'epoch', batch[2], 'taken', now)
return {batch[1], batch[2], entries}
