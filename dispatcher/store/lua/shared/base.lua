-- Opens every script. KEYS[1] is the namespace's prefix, a key that never exists: it pins the
-- slot, and a Cluster refuses the whole script while that slot migrates. Times are milliseconds
-- on Redis's clock.
local NS = KEYS[1]
local call = redis.call
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function accept_format(format)
  if format and format ~= FORMAT then error({err = 'FORMAT ' .. format}) end
end

-- Loops over a backlog charge each entry here and stop when tired, after a few milliseconds.
local effort = 0
local function charge(entry) effort = effort + 1 + #entry / 2048 end
local function tired() return effort > 100 end

local function add_to(hash, field, change)
  local count = call('HINCRBY', hash, field, change)
  if count <= 0 then call('HDEL', hash, field) end
  return count
end

local function first_of(sorted_set)
  local first = call('ZRANGE', sorted_set, '0', '0', 'WITHSCORES')
  return first[1], tonumber(first[2])
end

-- Idle keepers sweep every six seconds, so only a nearer chore needs announcing.
local function plan_chore(chore, at)
  if call('ZADD', K.chores, 'LT', 'CH', at, chore) == 1 and at < now + 7000 then
    call('SPUBLISH', C.keepers, '')
  end
end
