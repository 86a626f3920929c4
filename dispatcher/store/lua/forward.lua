#!lua flags=allow-oom
--- include: upgrade outgoing offers
-- Publishes what came through the inbox, an adopted list or an adopted channel, once. It only
-- moves data, so it runs when Redis is full.
-- ARGV[1]: JSON: {source}, and for a list {reader, number}, for a channel {channel, marker, offset}
-- or for retried dead letters {letters}, their refs. Then for each entry: topic, sender, stamp,
-- body, options; or for a dead letter: '', '', '', its bytes and the error.
-- Reply: 1, 0 if it was stored before, or 'busy' if nothing can be taken now.
local batch, size, known = cjson.decode(ARGV[1]), (#ARGV - 1) / 5, 0
if is_holding_back() then return 'busy' end

-- False if another reader has taken it, or an operator has deleted it.
local function take_letter(ref)
  --- include: dead_letters
  call('ZREM', K.reread .. batch.source, ref)
  return remove_dead('inbox', ref)
end

local function store(topic, sender, stamp, body, options)
  if topic == '' then
    --- include: dead_letters
    local cause = cjson.encode({error = options, source = batch.source})
    add_dead('inbox', now, now, {unreadable = true}, body, cause)
  else
    publish_or_hold(topic, sender, stamp, options ~= '' and cjson.decode(options), body)
  end
end

return transaction(function()
  if batch.channel then
    -- Every subscriber offers what it hears, and all count from the same marker.
    local stored = tonumber(call('HGET', K.heard .. batch.channel, batch.marker)) or 0
    known = math.max(stored - batch.offset, 0)
    if known >= size then return 0 end
    call('HSET', K.heard .. batch.channel, batch.marker, batch.offset + size)
  elseif batch.reader and call('ZADD', K.readers, 'GT', 'CH', batch.number, batch.reader) == 0 then
    return 0
  end
  if size == 1 and ARGV[2] ~= '' then allow_direct_handovers(route_once(ARGV[2])) end
  for i = known + 1, size do
    if not batch.letters or take_letter(batch.letters[i]) then store(unpack(ARGV, 5 * i - 3, 5 * i + 1)) end
  end
  hand_over_if_offered()
  return 1
end)
