--- include: release declarations
-- The end of a runner: what it held goes back, at the front and in order.

-- `verdicts[handler][ticket]` is for what was running; everything else gets `otherwise`.
local function bury(runner_id, verdicts, otherwise)
  local runner = read_json(K.runners, runner_id)
  if not runner then return 0 end
  local released = 0
  for _, name in ipairs(call('SREM', K.holders, runner_id) == 1 and runner.handlers or {}) do
    local held, handler = holdings(runner_id, name), handler_named(name)
    local of_ticket, of_batch, batch_sizes = verdicts[name] or {}, {}, {}
    for _, each in ipairs(handler and handler.batch_size and held or {}) do
      of_batch[each.call] = of_batch[each.call] or of_ticket[each.ticket]
      batch_sizes[each.call] = (batch_sizes[each.call] or 0) + 1
    end
    for i = #held, 1, -1 do
      local verdict = of_ticket[held[i].ticket] or of_batch[held[i].call] or otherwise
      verdict.together = batch_sizes[held[i].call]
      release(handler, held[i].entry, verdict)
    end
    if #held > 0 then
      call('UNLINK', held_key(runner_id, name))
      free_slots(handler, #held)
      released = released + #held
    end
  end
  for _, name in ipairs(runner.drain and runner.handlers or {}) do
    call('HSET', K.facts, 'drained ' .. name, now)
  end
  call('HDEL', K.runners, runner_id)
  call('HDEL', K.calls, runner_id)
  call('ZREM', K.chores, 'lease ' .. runner_id)
  withdraw(runner)
  return released
end

local function is_connected(runner)
  return call('PUBSUB', 'SHARDNUMSUB', C.keeper .. runner.subscriber)[2] > 0
end
