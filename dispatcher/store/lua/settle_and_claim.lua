#!lua flags=allow-oom
--- include: format transaction counters runs queues holding
-- Settles what a runner has finished and claims more. Runs when Redis is full, so that it drains.
-- ARGV[1]: JSON, see store/claims.py. For the journal, ARGV[2] and ARGV[3] are as in runs.lua,
-- and ARGV[4] is the runs of its plain successes, or ''. Outcomes name any others by their places.
-- Reply: {'lost', the store's id}, or {'ok' or 'behind', now, the queues that met an error and the
-- errors in turn, then for each want: the time until there is more (-1: not until a wake-up), the
-- queue's `attempts`, and tickets and entries in turn}. 'behind' means that Redis has forgotten
-- calls that it answered.
local request = cjson.decode(ARGV[1])
local runner, errors, OFFER_STANDS_FOR = request.runner, {}, 60000
local last_call, hold_until, redis_is_full = unpack(call('HMGET', K.calls, runner, 'hold', 'full'))
if not last_call then return {'lost', call('HGET', K.stats, 'born')} end
-- After a lost reply, settling again finds nothing held. The rest is done once.
local is_new, is_behind = request.call > last_call + 0, request.call > last_call + 1

-- An error stops one queue's step. The runner sends that part again. Settling can't be undone, so
-- nothing after it runs outside a step.
local function step(id, ...)
  local ok, result, more = attempt(...)
  if ok then return result, more end
  table.insert(errors, id)
  table.insert(errors, result)
end

local function let_go_of_all(id, tickets)
  local queue = queue_with(id) or {id = id}
  local running = free_slots(queue, #tickets) + #tickets
  count(queue.id, 'succeeded', #tickets)
  -- Last, and direct: noting how to undo it would double its cost.
  local missing = #tickets - redis.call('HDEL', held_key(runner, queue.id), unpack(tickets))
  if missing > 0 then
    pcall(add_to, K.running, queue.id, missing + math.min(running - #tickets, 0))
    pcall(count, queue.id, 'succeeded', 0 - missing)
  end
end

local function let_go_of_each(id, tickets)
  local queue = queue_with(id) or {id = id}
  for _, ticket in ipairs(tickets) do
    if let_go(runner, queue, ticket) then count(queue.id, 'succeeded', 1) end
  end
end

local function settle_successes()
  for id, tickets in pairs(request.succeeded) do
    step(id, is_new and #tickets <= 4000 and let_go_of_all or let_go_of_each, id, tickets)
  end
end

local function note_measures()
  if ARGV[4] ~= '' then journal_runs(ARGV[4]) end
  for id, measures in pairs(request.measures) do
    for measure, amount in pairs(measures) do count(id, measure, amount) end
  end
  if request.tenant_times[1] then
    --- include: queue/tenants
    for _, times in ipairs(request.tenant_times) do learn_cost(unpack(times)) end
  end
end

-- Each call ends the runner's offer; see handover.lua.
local function end_offer()
  local handed = call('ZREM', K.offers, runner) == 0 and call('HGET', K.handed, runner)
  if not handed then return end
  call('HDEL', K.handed, runner)
  if tonumber(string.match(handed, '^%d+')) ~= request.accepted then
    --- include: handover_return
    take_back(runner, handed)
  end
end

return transaction(function()
  if is_new then
    call('HSET', K.calls, runner, request.call)
    end_offer()
  end
  if is_new and request.serves then
    call('HSET', K.serves .. runner, ' lease', request.lease, ' subscriber', read_json(K.runners, runner).subscriber)
    for id, batch_size in pairs(request.serves) do call('HSET', K.serves .. runner, id, batch_size) end
  end
  if is_behind then
    --- include: server_run series_end
    hold_claims()
    for _, id in ipairs(read_json(K.runners, runner).queues) do end_series(runner, id) end
  end
  if is_new and request.progress[1] then
    --- include: progress
    for _, report in ipairs(request.progress) do step(report.queue, store_progress, runner, report) end
  end
  if is_new and request.series then
    --- include: series_end
    end_series(runner, unpack(request.series))
  end
  settle_successes()
  if request.outcomes[1] then
    --- include: outcomes
    settle_outcomes()
  end
  if is_new then step('', note_measures) end
  local reply = {is_behind and 'behind' or 'ok', now, errors}
  if request.wants[1] then
    --- include: wants
    if claim_all(reply) then return reply end
  end
  if is_new and request.offers then -- last, so it needs no undoing
    step('', redis.call, 'ZADD', K.offers, string.format('%d', now + OFFER_STANDS_FOR), runner)
  end
  return reply
end)
