--- include: timed_set notify
-- Deliveries that wait for their next attempt, with an index by when each was first due.

local function add_retry(id, at, due, state, body)
  call('ZADD', K.retrying_since .. id, 'NX', string.format('%d', due), add_timed(K.retrying .. id, at, due, state, body))
  notify(id, at)
end

local function remove_retry(id, ref)
  call('ZREM', K.retrying_since .. id, ref)
  return remove_timed(K.retrying .. id, ref)
end

-- No retry waits past its expiry, since its key would wait too.
local function retry_time(at, state) return math.min(at, state.expires or at) end

-- If it is put off, its key waits for it, even once it is back in a list.
local function is_retry_with_key(state) return state.error and state.lane end
