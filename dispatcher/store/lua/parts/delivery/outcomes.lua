-- The part of settle_and_claim.lua that settles failures, and successes that need more than letting go.
local function settle_failures(failures)
  --- include: tracking options retry gathering
  local function settle(outcome)
    local queue = queue_with(outcome.queue)
    local entry = queue and let_go(runner, queue, outcome.ticket)
    if not entry then return end
    outcome.by, outcome.aborted = ARGV[2], was_aborted(runner, queue.id, outcome.ticket)
    end_attempt(queue, entry, outcome)
  end
  local function settle_each(run)
    -- Backwards, so that what goes back to the front of a list keeps its order.
    for i = #failures, 1, -1 do
      if failures[i].kind == 'returned' or failures[i].together then run(failures[i]) end
    end
    for _, outcome in ipairs(failures) do
      if not (outcome.kind == 'returned' or outcome.together) then run(outcome) end
    end
  end
  if attempt(counted_together, function() settle_each(settle) end) then return end
  settle_each(function(outcome) step(outcome.queue, settle, outcome) end)
end

local function settle_outcomes()
  local failures, successes, has_emits = {}, {}, false
  for _, outcome in ipairs(request.outcomes) do
    table.insert(outcome.tickets and successes or failures, outcome)
    has_emits = has_emits or outcome.emitted
  end
  if failures[1] then settle_failures(failures) end
  if not successes[1] then return end
  --- include: tracking options settle
  local emitter_of_queue = has_emits and (function()
    --- include: emitting
    return emitter
  end)()
  for _, outcome in ipairs(successes) do
    if not attempt(settle_successes_of, runner, outcome, 1, #outcome.tickets, emitter_of_queue) then
      for i = 1, #outcome.tickets do step(outcome.queue, settle_successes_of, runner, outcome, i, i, emitter_of_queue) end
    end
  end
end
