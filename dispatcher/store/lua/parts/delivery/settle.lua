--- include: queues holding finish runs gathering
-- Settling the successes that need more than letting go.

-- For a delivery with something to release or tell. Returns its group, which is yet to count it,
-- and its result as that stores it.
local function succeed(queue, entry, details, emit, place)
  local due, state, body = parse(entry)
  -- First, so that a handler can emit its own successor with `unique`.
  pass_key_on(queue.id, state, body)
  if state.unique then
    --- include: unique
    count_unique(state, body, -1)
    state.unique = nil
  end
  if emit then emit(place) end
  local group = state.group
  state.group, details.attempt = nil, (state.attempts or 0) + 1
  finish(queue.id, due, state, body, 'succeeded', details)
  return group, group and stored_result(queue.id, body, details.result)
end

-- Those from `first` to `last` of one outcome's successes; see worker/successes.py. `emitter`
-- is that of emitting.lua, if any has emitted.
local function settle_successes_of(runner, outcome, first, last, emitter)
  local queue, held, tickets = queue_with(outcome.queue), held_key(runner, outcome.queue), outcome.tickets
  local entries, settled, unread, of_groups = call('HMGET', held, unpack(tickets, first, last)), 0, 0, {}
  local details, are_all_held = {is_journaled = true}, #entries == #tickets and not contains(entries, false)
  local groups, results, errors = outcome.groups or {}, outcome.results or {}, outcome.errors or {}
  local emit, send_emitted = nil, nil
  if outcome.emitted then emit, send_emitted = emitter(outcome) end
  if are_all_held then journal_runs(ARGV[outcome.runs]) end
  counted_together(function()
    for i = first, last do
      local entry, group, result = entries[i - first + 1], groups[i], results[i]
      if entry then
        if not are_all_held then
          outcome.each_run = outcome.each_run or cjson.decode(ARGV[outcome.runs])[queue.id]
          journal_runs(cjson.encode({[queue.id] = {outcome.each_run[i]}}))
        end
        if group then
          unread = unread + 1
          if emit then emit(i) end
        else
          free_tenant_slot(queue, tickets[i], entry)
          details.result, details.error = result or nil, errors[i] or nil
          group, result = succeed(queue, entry, details, emit, i)
        end
        if group and group ~= '' then
          local its = of_groups[group] or {}
          of_groups[group], its[#its + 1] = its, result
        end
        settled = settled + 1
      end
    end
    if send_emitted then send_emitted() end
    if unread > 0 then count(queue.id, 'succeeded', unread) end
  end)
  for group, its in pairs(of_groups) do count_in_group(group, 'succeeded', its) end
  if settled > 0 then free_slots(queue, settled) end
  -- Last, and direct: noting how to undo it would double its cost.
  redis.call('HDEL', held, unpack(tickets, first, last))
end
