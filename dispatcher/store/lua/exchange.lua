#!lua flags=allow-oom
--- include: checked claim
--- usually: accept_format handler_named held_key free_slots add_to limits_of claim promote first_of
--- usually: take set_due plan_chore ring tally done
-- Settles what a runner has finished and claims more. Runs when Redis is full, so that it drains.
-- ARGV[1]: JSON {runner, call, lease, alone, succeeded = {handler: tickets}, verdicts,
-- measures = {handler: {measure: count}}, wants = [[handler, most, slots]]}.
-- Reply: {'lost', the store's birth}, or {'ok' or 'behind', now, then for each want: the time until there is more
-- (-1: not until a wake-up), and tickets and entries in turn}. 'behind' means that Redis has
-- forgotten calls that it answered.
local request = cjson.decode(ARGV[1])
local runner = request.runner
local last_call = tonumber(call('HGET', K.calls, runner))
if not last_call then return {'lost', call('HGET', K.facts, 'born')} end
local reply = {request.call > last_call + 1 and 'behind' or 'ok', now}

if request.call <= last_call then
  -- The reply was lost: apply nothing, and tell what that call claimed.
  for i, want in ipairs(request.wants) do
    local taken = {}
    for _, held in ipairs(holdings(runner, want[1])) do
      if held.call == request.call then
        table.insert(taken, held.ticket)
        table.insert(taken, held.entry)
      end
    end
    reply[2 * i + 1], reply[2 * i + 2] = 0, taken
  end
  return reply
end
call('HSET', K.calls, runner, request.call)

for name, tickets in pairs(request.succeeded) do
  local settled = 0
  for i = 1, #tickets, 4000 do
    settled = settled + call('HDEL', held_key(runner, name), unpack(tickets, i, math.min(i + 3999, #tickets)))
  end
  if settled > 0 then
    tally(name, 'succeeded', settled)
    free_slots(handler_named(name), settled)
  end
end

-- Backwards, so that what goes back to the front of a list keeps its order.
local successes = {}
for i = #request.verdicts, 1, -1 do
  local verdict = request.verdicts[i]
  local held = held_key(runner, verdict.handler)
  verdict.entry = call('HGET', held, verdict.ticket)
  if verdict.entry then
    call('HDEL', held, verdict.ticket)
    local handler = handler_named(verdict.handler)
    free_slots(handler, 1)
    if verdict.kind == 'succeeded' then table.insert(successes, verdict) else release(handler, verdict.entry, verdict) end
  end
end
for i = #successes, 1, -1 do
  local success = successes[i]
  for _, event in ipairs(success.emitted or {}) do
    publish(event[1], '', '', event[2] ~= '' and cjson.decode(event[2]), event[3])
  end
  local _, state, body = parse(success.entry)
  finish(success.handler, state, body, 'succeeded', success.result)
end

for name, measures in pairs(request.measures) do
  for measure, count in pairs(measures) do tally(name, measure, count) end
end

for i, want in ipairs(request.wants) do
  local taken, at = claim(request, want[1], want[2], want[3])
  reply[2 * i + 1], reply[2 * i + 2] = at == math.huge and -1 or math.max(at - now, 0), taken
end
return done(reply)
