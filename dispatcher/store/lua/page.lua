#!lua flags=no-writes
--- include: checked release
-- One bounded page of the deliveries in one place. Shelves are read in order of time.
-- ARGV[1]: JSON {name, place, start, count, newest_first, after = [time, ref], id}; with `id`
-- (as JSON), a shelf gives only that event. Reply: {ref, time, entry, cause} for each.
local page = cjson.decode(ARGV[1])
local name, place, rows = page.name, page.place, {}
local shelf = ({delayed = K.delayed, retrying = K.retrying, dead = K.dead})[place]

if shelf then
  shelf = shelf .. name
  local refs = page.id and refs_of(shelf, page.id)
  if not refs then
    local start = page.start
    if page.after then
      -- The last one read may be gone, so find where it would stand.
      local at, ref = page.after[1], page.after[2]
      local low, high = call('ZCOUNT', shelf, '-inf', string.format('(%d', at)), call('ZCOUNT', shelf, '-inf', at)
      while low < high do
        local middle = math.floor((low + high) / 2)
        local serial = tonumber(string.sub(call('ZRANGE', shelf, middle, middle)[1], 1, 12), 16)
        if serial < tonumber(string.sub(ref, 1, 12), 16) + (page.newest_first and 0 or 1) then
          low = middle + 1
        else
          high = middle
        end
      end
      start = page.newest_first and call('ZCARD', shelf) - low or low
    end
    refs = call(page.newest_first and 'ZREVRANGE' or 'ZRANGE', shelf, start, start + page.count - 1)
  end
  for _, ref in ipairs(refs) do
    if tired() and not page.id then break end
    local cause = place == 'dead' and call('HGET', K.errors .. name, ref) or ''
    table.insert(rows, {ref, call('ZSCORE', shelf, ref), look(shelf, ref) or '', cause})
  end
  return rows
end

local skip = page.start
local function full() return #rows >= page.count or tired() end
local function add(entry)
  charge(entry)
  table.insert(rows, {'', '', entry, ''})
end
local function read_list(list)
  local length = call('LLEN', list)
  while skip < length and not full() do
    for _, entry in ipairs(call('LRANGE', list, skip, skip + math.min(#rows, 31))) do
      if #rows < page.count then add(entry) end
      skip = skip + 1
    end
  end
  skip = math.max(skip - length, 0)
end

if place == 'running' then
  for _, runner in ipairs(call('SMEMBERS', K.holders)) do
    for _, held in ipairs(full() and {} or holdings(runner, name)) do
      if skip > 0 then skip = skip - 1 elseif not full() then add(held.entry) end
    end
  end
elseif place == 'lanes' then
  -- `key` picks a lane to read; without it the reply is the keys that have a line.
  if not page.key then return call('ZRANGE', K.lanes .. name, skip, skip + page.count - 1, 'WITHSCORES') end
  read_list(K.lane .. name .. ':' .. page.key)
else
  local lists = place == 'unrouted' and {K.unrouted, K.sorting} or {K.suspects .. name, K.ready .. name, K.intake .. name}
  for _, list in ipairs(lists) do read_list(list) end
end
return rows
