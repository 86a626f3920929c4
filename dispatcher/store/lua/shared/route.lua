--- include: shelf
-- Which handlers a topic reaches.
local UNROUTED = {name = 'unrouted', unrouted = true}
local loaded = {}

local function handler_named(name)
  if loaded[name] == nil then
    local record = call('HGET', K.handlers, name)
    loaded[name] = record and cjson.decode(record)
  end
  return loaded[name]
end

local function forget_routes()
  call('UNLINK', K.meta)
  call('HSET', K.meta, 'format', FORMAT)
end

local function find_handlers(topic)
  local function parts_of(name)
    local parts = {}
    for part in string.gmatch(name, '[^.]+') do parts[#parts + 1] = part end
    return parts
  end
  local parts = parts_of(topic)

  -- Only the last # is ever backed up to, so no pattern takes exponential time.
  local function matches(pattern)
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

  local found, handlers = {}, {}
  for depth = 0, #parts do
    for _, member in ipairs(starting_with(K.routes, table.concat(parts, '.', 1, depth) .. ' ', '-1')) do
      local pattern, name = string.match(member, ' ([^ ]+) ([^ ]+)$')
      if not found[name] and matches(parts_of(pattern)) then
        local handler = handler_named(name)
        found[name] = true
        handlers[#handlers + 1] = {name = name, ordered = handler.ordered, intake = handler.intake}
      end
    end
  end
  return handlers
end

local function route_afresh(topic, format)
  accept_format(format)
  local handlers = find_handlers(topic)
  handlers[1] = handlers[1] or UNROUTED
  effort = effort + 2
  -- Topics that carry ids would grow the cache for ever.
  if not format or call('HLEN', K.meta) > 10000 then forget_routes() end
  call('HSET', K.meta, '>' .. topic, cjson.encode(handlers))
  return handlers
end

-- Never empty: with no match, the one handler is UNROUTED. Also checks the store's format.
local function route(topic)
  local cached = call('HMGET', K.meta, 'format', '>' .. topic)
  return cached[1] == FORMAT and cached[2] and cjson.decode(cached[2]) or route_afresh(topic, cached[1])
end
