--- include: queues collections
-- Finding the queues whose patterns match a topic.

-- Only the last # is ever backed up to, so no pattern takes exponential time.
local function matches(pattern, parts)
  local p, t, last_hash, resume = 1, 1, nil, nil
  while t <= #parts do
    if pattern[p] == '#' then
      last_hash, resume, p = p, t, p + 1
    elseif pattern[p] == '*' or pattern[p] == parts[t] then
      p, t = p + 1, t + 1
    elseif last_hash then
      resume = resume + 1
      p, t = last_hash + 1, resume
    else
      return false
    end
  end
  while pattern[p] == '#' do p = p + 1 end
  return p > #pattern
end

local function parts_of(name)
  local parts = {}
  for part in string.gmatch(name, '[^.]+') do parts[#parts + 1] = part end
  return parts
end

-- It has `attempts` only if a claim would have nothing to decide; see direct_handover.lua.
local function destination_of(queue)
  local has_rules = queue.ordered or queue.intake or queue.paused or queue.limit or queue.max_running or queue.rate or queue.splitting
  return {id = queue.id, ordered = queue.ordered, intake = queue.intake, attempts = not has_rules and queue.attempts or nil}
end

local function find_destinations(topic)
  local parts, found, destinations = parts_of(topic), {}, {}
  for depth = 0, #parts do
    for _, member in ipairs(starting_with(K.routes, table.concat(parts, '.', 1, depth) .. ' ', '-1')) do
      local pattern, id = string.match(member, ' ([^ ]+) ([^ ]+)$')
      if not found[id] and matches(parts_of(pattern), parts) then
        found[id], destinations[#destinations + 1] = true, destination_of(queue_with(id))
      end
    end
  end
  return destinations
end

-- The topic with ? for each word that no pattern has, such as an id. Topics of one shape have the
-- same routes, which are found once. The words are cached beside the routes.
local function shape_of(topic)
  local parts, fields = parts_of(topic), {}
  for i, part in ipairs(parts) do fields[i] = '+' .. part end
  local known = call('HMGET', K.meta, 'words', unpack(fields))
  if not known[1] then
    local words, count = {}, 0
    for _, member in ipairs(call('ZRANGE', K.routes, '0', '-1')) do
      for word in string.gmatch(string.match(member, ' ([^ ]+) '), '[^.]+') do
        if not words[word] then words[word], count = true, count + call('HSET', K.meta, '+' .. word, '') end
      end
    end
    call('HSET', K.meta, 'words', count)
    return shape_of(topic)
  end
  for i in ipairs(parts) do parts[i] = known[i + 1] and parts[i] or '?' end
  return table.concat(parts, '.'), known[1]
end

-- Direct, since taking it back would only remove what it keeps.
local function forget_routes()
  redis.call('UNLINK', K.meta)
  format = format or FORMAT
  redis.call('HSET', K.meta, 'format', format)
  if journal_cap then redis.call('HSET', K.meta, 'journal_cap', journal_cap) end
  if clock_offset then redis.call('HSET', K.meta, 'clock_offset', clock_offset) end
end
