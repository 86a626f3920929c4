--- include: claim
-- The part of settle_and_claim.lua that claims.
local function claimed_before(want)
  --- include: large_data
  local taken = {}
  for _, held in ipairs(holdings(runner, want.queue)) do
    if held.call == request.call then
      table.insert(taken, held.ticket)
      table.insert(taken, whole_entry(held.entry, true))
    end
  end
  -- Its series may have been closed since, and then the runner won't know of one to end.
  if #taken == 2 then call('ZREM', K.series .. want.queue, runner) end
  return taken, now
end

-- Adds three items to the reply for each want. Returns whether it took any delivery.
local function claim_all(reply)
  local function claim_unless_held(want)
    if not is_new and call('HEXISTS', K.handed, runner) == 1 then return {}, now end
    if not is_new then return claimed_before(want) end
    if is_behind or hold_until and hold_until + 0 > now then return {}, now + 20 end
    if redis_is_full and call('SISMEMBER', K.waiting_for_room, want.queue) == 1 then return {}, now + 50 end
    return claim(request, want)
  end
  local has_taken = false
  for _, want in ipairs(request.wants) do
    local claimed, at = step(want.queue, function()
      local taken, more_at = claim_unless_held(want)
      return {taken, taken[1] and queue_with(want.queue).attempts}, more_at
    end)
    local taken, attempts = unpack(claimed or {})
    at, has_taken = at or now + 1000, has_taken or taken and taken[1]
    reply[#reply + 1] = at == math.huge and -1 or math.max(at - now, 0)
    reply[#reply + 1] = attempts or 0
    reply[#reply + 1] = taken or {}
  end
  return has_taken
end
