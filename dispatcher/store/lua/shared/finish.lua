--- include: groups
-- How a delivery ends, and what waited for that.

local function next_in_lane(name, key)
  local lane = K.lane .. name .. ':' .. key
  local entry = call('LPOP', lane)
  if not entry then return nil end
  local following = call('LINDEX', lane, '0')
  call('ZADD', K.lanes .. name, following and parse(following) or '+inf', key)
  add_to(K.behind, name, '-1')
  return entry
end

local function leave_lane(name, state, body)
  if not state.lane then return end
  state.lane = nil
  local key = select(3, describe(body))
  call('SREM', K.blocked .. name, key)
  local entry = next_in_lane(name, key)
  if entry then
    local due, successor, successor_body = parse(entry)
    successor.lane = true
    make_ready(name, 'RPUSH', due, successor, successor_body)
  else
    call('ZREM', K.lanes .. name, key)
  end
end

local function end_burst(state, body)
  if not state.burst then return end
  state.burst = nil
  local id, topic, key = describe(body)
  local burst = call('HGET', K.bursts, topic .. key)
  burst = burst and cjson.decode(burst)
  if burst and burst.id == id and (burst.due <= now or not next(waiting_copies(topic, burst))) then
    call('HDEL', K.bursts, topic .. key)
  end
end

local function answer(id, json)
  call('RPUSH', K.reply .. id, json)
  call('PEXPIRE', K.reply .. id, '30000')
end

local function answer_request(address, json)
  answer(address, json)
  call('SPUBLISH', C.answers .. string.match(address, '^[^:]*'), address .. ' ' .. json)
end

-- For a call that isn't idempotent: a resend with the same id gets the first one's count.
local function counted_once(call_id, act)
  local count = tonumber(call('LINDEX', K.reply .. call_id, '0'))
  if count then return count end
  count = act()
  if count > 0 then answer(call_id, count) end
  return count
end

-- `outcome` is succeeded, dead, expired, purged, or answered (a request that failed). `result` is JSON.
local function account_for(name, state, body, outcome, result)
  if name ~= UNROUTED.name then tally(name, outcome, 1) end
  end_burst(state, body)
  if state.unique then
    local _, topic, key = describe(body)
    add_to(K.unique, topic .. key, '-1')
  end
  if state.reply and result then answer_request(state.reply, '{"result":' .. result .. '}') end
  if state.group then count_in_group(state.group, outcome == 'purged' and 'expired' or outcome, result) end
  state.unique, state.reply, state.group = nil, nil, nil
end

local function finish(name, state, body, outcome, result)
  leave_lane(name, state, body)
  account_for(name, state, body, outcome, result)
end

local function shelve_dead(name, at, due, state, body, cause)
  if state.lane then call('SADD', K.blocked .. name, (select(3, describe(body)))) end
  call('HSET', K.errors .. name, shelve(K.dead .. name, at, due, state, body), cause)
end

local function unshelve_dead(name, ref)
  local cause = call('HGET', K.errors .. name, ref)
  call('HDEL', K.errors .. name, ref)
  return unshelve(K.dead .. name, ref), cause
end

local function give_up(handler, due, state, body, failure)
  if handler.skip_dead then leave_lane(handler.name, state, body) end
  account_for(handler.name, state, body, 'dead')
  state.error = nil
  local cause = cjson.encode({error = failure.error, traceback = failure.traceback})
  shelve_dead(handler.name, now, due, state, body, cause)
end

local function has_expired(state) return (tonumber(state.expires) or now + 1) <= now end
