-- An idle runner offers to take the next delivery. The script that makes one due then claims it on
-- that runner's behalf, and sends the entry down its channel. A runner takes only one that is under
-- 1 s old. It goes back when the runner or its keeper says that it wasn't taken, or with the lease:
-- silence can't tell a subscriber that never got it from one that was cut off as it began.

-- `claim_one(request, id)` returns a ticket, its entry and the queue's `attempts`, or nothing. The
-- runner that gets it leaves `offering`. Returns whether one did.
local function hand_over(offering, id, claim_one)
  for i, runner in ipairs(offering) do
    local serves = call('HMGET', K.serves .. runner, id, ' lease', ' subscriber')
    if serves[1] and serves[1] ~= '-1' and call('PUBSUB', 'SHARDNUMSUB', C.runner .. runner)[2] > 0 then
      local calls = call('HMGET', K.calls, runner, 'hold', 'full')
      -- A batch is worth a round trip, since more may have come by then.
      if serves[1] ~= '0' or calls[3] or calls[2] and calls[2] + 0 > now then return false end
      local request = {runner = runner, call = calls[1], lease = serves[2], subscriber = serves[3], offering = offering}
      local ticket, entry, attempts = claim_one(request, id)
      if not ticket then return false end
      call('ZREM', K.offers, runner)
      call('SPUBLISH', C.runner .. runner, string.format('%s %d %s %d %s ', calls[1], now, id, attempts, ticket) .. entry)
      return table.remove(offering, i)
    end
  end
end
