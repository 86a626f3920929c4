-- Wake-ups and counts are gathered during a script and written once, by `done`.
local rings, tallies = {}, {}

local function ring(name, at)
  if not rings[name] or at < rings[name] then rings[name] = at end
end

local function tally(name, measure, count)
  local counts = tallies[name]
  if counts then
    counts[measure] = (counts[measure] or 0) + count
  else
    tallies[name] = {[measure] = count}
  end
end

local function done(reply)
  for name, at in pairs(rings) do
    -- Runners already know of anything that was due earlier.
    if call('ZADD', K.due, 'LT', 'CH', string.format('%d', at), name) == 1 then
      call('SPUBLISH', C.wake, name)
    end
  end
  local minute = math.floor(now / 60000)
  for name, counts in pairs(tallies) do
    for measure, count in pairs(counts) do
      local field = string.format('%d %s', minute, measure)
      if call('HINCRBY', K.tally .. name, field, string.format('%d', count)) == count then
        call('ZADD', K.chores, 'LT', (minute + 1) * 60000, 'roll ' .. name)
      end
    end
  end
  return reply
end
