--- include: moving splitting queue_records
-- After a merge is rolled back, its queue is sorted. Other handlers' events go back to them. Its
-- own go by way of a spare queue, which keeps their order. `sorting` is the rollback's time.

local function spare_id(id) return id .. '~sorting' end

-- Whether the queue would have had a delivery of its own, but for its merge at that time.
local function is_owed(id, merged_at, due, state, body)
  local came_since = not state.merged and (tonumber(state.published) or due) >= merged_at
  if not state.tracked then return came_since end
  --- include: tracking
  local event_id, topic = describe(body)
  local status, own = read_status(event_id) or {deliveries = {}}, topic .. ' ' .. id
  if not (status.absorbed or {})[own] then return came_since and not status.deliveries[own] end
  status.absorbed[own] = nil
  save_status(event_id, status)
  return true
end

local function add_copy(target, due, original, body, was)
  local state = cjson.decode(cjson.encode(original))
  state.merged = nil
  if state.unique then
    --- include: unique
    count_unique(state, body, 1)
  end
  if state.large then add_to(K.large_users, state.large, 1) end
  if state.group and call('EXISTS', K.group .. state.group) == 1 then call('HINCRBY', K.group .. state.group, 'total', '1') end
  count(target.id, 'arrived', 1)
  if end_if_withdrawn(target.id, due, state, body) then return end
  note_change(target.id, put_in(target, due, state, body, was), due, state, body, {next_at = was.retry_at, copied = true})
end

local function send_home(queue, spare, due, state, body, was)
  local former = former_queue_of(queue, state, body)
  local is_shared = not (state.replayed or state.reply) and (tonumber(state.published) or due) <= queue.sorting
  for _, other in ipairs(is_shared and route((select(2, describe(body)))) or {}) do
    local merged_at = other.id ~= (former or queue).id and queue.merged_from[other.id]
    if merged_at and is_owed(other.id, merged_at, due, state, body) then add_copy(queue_with(other.id), due, state, body, was) end
  end
  move(queue.id, former and queue_with(former.id) or spare, due, state, body, was)
end

-- One step. Returns whether it was the last.
local function sort(queue)
  local id = spare_id(queue.id)
  if not queue_with(id) then
    save_queue({id = id, name = id, dropped = true, merged_into = queue.id, ordered = queue.ordered, skip_dead = queue.skip_dead})
    call('SADD', K.merging, id)
    journal(DECLARED)
  end
  local spare = queue_with(id)
  if not take_all(queue.id, queue.sorting, function(...) send_home(queue, spare, ...) end) then return false end
  queue.sorting = nil
  save_queue(queue)
  journal(DECLARED)
  return true
end
