--- include: publishing envelope_reading collections
-- A group's record counts its deliveries, and fires the summary after the last.
local DAY = 86400000

local function journal_group(id)
  if not journal_cap then return end
  local group = read_hash(K.group .. id)
  group.id = id
  journal('G' .. cjson.encode(group))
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
  call('ZADD', K.timers, now + DAY, 'group ' .. id)
  journal_group(id)
  local body = make_body(cjson.encode(id .. '-summary'), group.summary, '0', group.headers or '0', cjson.encode(summary))
  publish(group.summary, '', '', {cause = id, tenant = group.tenant}, body)
end

-- A stored result is byte 1, the queue, the item's index and the JSON, with spaces between.
-- Its twin is in store/results.py.
local function stored_result(queue_id, body, result)
  return '\1' .. queue_id .. ' ' .. (string.match(body, '^"[^\n]*%-(%d+)",\n') or '0') .. ' ' .. result
end

-- For one delivery, or for as many as have these stored results.
local function count_in_group(id, outcome, results)
  local key, number = K.group .. id, results and #results or 1
  local total, succeeded, dead, expired = unpack(call('HMGET', key, 'total', 'succeeded', 'dead', 'expired'))
  if not total then return end
  call('HINCRBY', key, outcome, number)
  if results then call('RPUSH', K.results .. id, unpack(results)) end
  if (succeeded or 0) + (dead or 0) + (expired or 0) + number >= total + 0 then summarise_if_finished(id) end
end

-- The timer falls due when the producer has gone quiet, or when the record has had its day.
local function review_group(id)
  local group = read_hash(K.group .. id)
  if group.summary and not group.ended then
    call('HSET', K.group .. id, 'abandoned', '1')
    summarise_if_finished(id)
  else
    call('ZREM', K.groups, id)
    call('UNLINK', K.group .. id, K.results .. id)
  end
end
