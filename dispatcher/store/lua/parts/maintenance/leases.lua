--- include: queues holding retry declarations series_end
-- The end of a runner: what it held goes back, at the front and in order.

local function requeue(runner, id, of_ticket, otherwise)
  local by = cjson.encode({subscriber = runner.subscriber, host = runner.host, pid = runner.pid, release = runner.release})
  end_series(runner.id, id)
  local held, queue, of_batch, batch_sizes, dead = holdings(runner.id, id), queue_with(id), {}, {}, {}
  for _, each in ipairs(held) do
    if each.batched then
      of_batch[each.call] = of_batch[each.call] or of_ticket[each.ticket]
      batch_sizes[each.call] = (batch_sizes[each.call] or 0) + 1
    end
  end
  for i = #held, 1, -1 do
    local each = held[i]
    local outcome = of_ticket[each.ticket] or of_batch[each.call] or otherwise
    outcome.together, outcome.by = batch_sizes[each.call], by
    outcome.aborted = was_aborted(runner.id, id, each.ticket)
    dead[#dead + 1] = end_attempt(queue, let_go(runner.id, queue, each.ticket), outcome)
  end
  return #held, dead
end

-- `outcomes[queue][ticket]` is for what was running; everything else gets `otherwise`. Returns how
-- many went back, those that became dead letters, and the error of a queue that must be tried again.
local function requeue_runner(runner_id, outcomes, otherwise, stopped)
  local runner, released, dead, trouble = read_json(K.runners, runner_id), 0, {}, nil
  if not runner then return 0, dead end
  call('HDEL', K.calls, runner_id)
  for _, id in ipairs(call('SISMEMBER', K.holders, runner_id) == 1 and runner.queues or {}) do
    local ok, result, died = attempt(requeue, runner, id, outcomes[id] or {}, otherwise)
    if ok then released = released + result else trouble = id .. ': ' .. result end
    for _, each in ipairs(died or {}) do table.insert(dead, each) end
  end
  if trouble then return released, dead, trouble end
  call('SREM', K.holders, runner_id)
  for _, id in ipairs(runner.drain and runner.queues or {}) do call('HSET', K.stats, 'drained ' .. id, now) end
  call('HDEL', K.runners, runner_id)
  call('HDEL', K.handed, runner_id)
  call('ZREM', K.offers, runner_id)
  call('ZREM', K.timers, 'lease ' .. runner_id)
  note_departure(runner, stopped)
  call('UNLINK', K.serves .. runner_id)
  return released, dead
end
