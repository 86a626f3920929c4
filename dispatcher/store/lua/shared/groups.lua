--- include: publishing
-- A group's record counts its deliveries, and fires the summary after the last.
local DAY = 86400000

local function read_hash(key)
  local flat, hash = call('HGETALL', key), {}
  for i = 1, #flat, 2 do hash[flat[i]] = flat[i + 1] end
  return hash
end

local function summarise_if_finished(id)
  local group = read_hash(K.group .. id)
  if not group.summary or group.ended or not (group.sealed or group.abandoned) then return end
  local summary = {
    group = id, total = tonumber(group.total), complete = group.sealed ~= nil,
    succeeded = tonumber(group.succeeded) or 0, dead = tonumber(group.dead) or 0,
    expired = tonumber(group.expired) or 0, seconds = (now - group.started) / 1000,
  }
  if summary.succeeded + summary.dead + summary.expired < summary.total then return end
  call('HSET', K.group .. id, 'ended', now)
  call('ZADD', K.chores, now + DAY, 'group ' .. id)
  local head = cjson.encode(id .. '-summary') .. ',\n"' .. group.summary .. '",0,\n0,'
  publish(group.summary, '', '', false, head .. cjson.encode(summary) .. ']')
end

local function count_in_group(id, outcome, result)
  local key = K.group .. id
  local group = call('HMGET', key, 'total', 'succeeded', 'dead', 'expired')
  if not group[1] then return end
  call('HINCRBY', key, outcome, '1')
  if result then call('RPUSH', K.results .. id, result) end
  if (group[2] or 0) + (group[3] or 0) + (group[4] or 0) + 1 >= tonumber(group[1]) then
    summarise_if_finished(id)
  end
end

-- The chore falls due when the producer has gone quiet, or when the record has had its day.
local function review_group(id)
  local group = read_hash(K.group .. id)
  if group.summary and not group.ended then
    call('HSET', K.group .. id, 'abandoned', '1')
    summarise_if_finished(id)
  else
    call('UNLINK', K.group .. id, K.results .. id)
    call('ZREM', K.groups, id)
  end
end
