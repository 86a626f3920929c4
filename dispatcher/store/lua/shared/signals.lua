-- Wake-ups and counts.

-- Gathered until `done`, since a claim in the same script may make one needless.
local rings

local function ring(name, at)
  rings = rings or {}
  if not rings[name] or at < rings[name] then rings[name] = at end
end

local function done(reply)
  for name, at in pairs(rings or {}) do
    -- Runners already know of anything that was due earlier.
    if call('ZADD', K.due, 'LT', 'CH', string.format('%d', at), name) == 1 then
      call('SPUBLISH', C.wake, name)
    end
  end
  return reply
end

local function tally(name, measure, count)
  local field = string.format('%d %s', now / 60000, measure)
  if call('HINCRBY', K.tally .. name, field, count == 1 and '1' or count) == count then
    call('ZADD', K.chores, 'LT', now - now % 60000 + 60000, 'roll ' .. name)
  end
end
