--- include: next_of_key series_return
-- A series is claimed together and runs in turn, in the one slot and under the one key of its first.
-- The others' tickets end in f, and don't count as running. Before each starts, its runner confirms
-- the success before it with a plain ZADD of "<call> * 1000 + <place>", so a crash repeats only one.
-- series_end.lua has the rest.

local function needs_only_running(state)
  for field in pairs(state) do
    if not (field == 'published' or field == 'tenant' or field == 'cause' or field == 'replayed') then return false end
  end
  return true
end

-- Adds up to `most` to the one delivery that is `taken`, if others can only wait for it.
local function begin_series(request, id, taken, most, has_limit)
  local _, state, body = parse(taken[2])
  local key = state.lane and select(3, describe(body))
  state.lane = nil
  if not ((key or has_limit) and needs_only_running(state)) or call('EXISTS', K.tenants .. id, K.quarantine .. id) > 0 then return end
  most = string.format('%d', math.min(most, 2 ^ 18 / #taken[2]))
  local entries = key and several_of_key(id, key, most) or not key and call('LPOP', K.ready .. id, most) or {}
  local simple_state = '0'
  for i, entry in ipairs(entries) do
    local due, json = string.match(entry, DUE_STATE_AND_BODY)
    if not (due and #due == 13 and (json == simple_state or needs_only_running((select(2, parse(entry)))))) then
      return_to_line(id, key, {unpack(entries, i)})
      break
    end
    simple_state, taken[2 * i + 1], taken[2 * i + 2] = json, string.format('%s:%d:%df', due, request.call, i + 1), entry
  end
  if taken[3] then call('ZADD', K.series .. id, string.format('%d001', request.call), request.runner) end
end
