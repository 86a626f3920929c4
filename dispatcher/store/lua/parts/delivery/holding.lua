--- include: collections notify
-- What a runner holds. A ticket names one claim of one delivery: "<due>:<call>:<place>". In a
-- batch the place starts with 0. A final t says that it counts against its tenant's limit, and a
-- final f that it follows another in a series.

local function held_key(runner, id) return K.held .. runner .. ':' .. id end

local function ticket_order(ticket)
  local call_number, place = string.match(ticket, ':(%d+):(%d+)[tf]?$')
  return tonumber(call_number), tonumber(place), string.byte(place) == 48
end

-- In the order claimed.
local function holdings(runner, id)
  local flat, held = call('HGETALL', held_key(runner, id)), {}
  for i = 1, #flat, 2 do
    local call_number, place, batched = ticket_order(flat[i])
    held[#held + 1] = {ticket = flat[i], entry = flat[i + 1], call = call_number, place = place, batched = batched}
  end
  table.sort(held, function(a, b) return a.call < b.call or a.call == b.call and a.place < b.place end)
  return held
end

-- Returns how many are still running.
local function free_slots(queue, freed)
  if queue.max_running or queue.limit then notify(queue.id, now) end
  return add_to(K.running, queue.id, -freed)
end

local function free_tenant_slot(queue, ticket, entry)
  if string.byte(ticket, -1) ~= 116 then return end
  --- include: envelope_reading queue/tenants
  local tenant = select(2, parse(entry)).tenant
  add_to(K.tenant_running .. queue.id, tenant, '-1')
  unthrottle(queue.id, tenant)
end

-- Ends one claim. Returns its entry, or nil if the runner no longer holds it.
local function let_go(runner, queue, ticket)
  local entry = call('HGET', held_key(runner, queue.id), ticket)
  if not entry then return nil end
  call('HDEL', held_key(runner, queue.id), ticket)
  free_slots(queue, 1)
  free_tenant_slot(queue, ticket, entry)
  return entry
end

local function was_aborted(runner, id, ticket) return call('SREM', K.aborts, runner .. ' ' .. id .. ' ' .. ticket) == 1 end
