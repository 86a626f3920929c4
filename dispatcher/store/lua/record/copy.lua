#!lua flags=allow-oom
--- include: format queue/inspect holding timed_set retry_waits large_data groups
-- One step of journaling what is unfinished, for a record that has missed it.
-- ARGV[1]: JSON {queue, place, subject, cursor}. Reply: the next cursor, or nil at the end, and for
-- 'tenants' and 'keys' the subjects that have lists. Then how many it copied, where large ones count
-- as several, or the journal would overflow before they were read.
--
-- A list is read from its end, where what is claimed meanwhile shifts nothing. What is added
-- meanwhile is stepped over, if the last entry copied is where that would have put it.
local MOST, MOST_BYTES = 500, 2 ^ 18
local step = cjson.decode(ARGV[1])
local id, place, cursor = step.queue, step.place, step.cursor
local has_withdrawals, records, bytes = call('EXISTS', K.withdrawn .. id) == 1, {}, 0

local function copy(entry, about)
  bytes = bytes + #entry
  local due, state, body = parse(entry)
  local note = has_withdrawals and call('HGET', K.withdrawn .. id, withdrawal_of(due, state, body))
  if state.unreadable or note and not tonumber(note) then return end
  if note and is_retry_with_key(state) then
    about.state, about.at = 'retrying', tonumber(note)
  elseif note then
    state.published, state.lane, about.state = state.published or due, nil, 'delayed'
    entry = make_entry(note, state, body)
  end
  about.queue, about.state = id, about.state or 'waiting'
  records[#records + 1] = 'F' .. cjson.encode(about) .. '\n' .. (state.large and whole_entry(entry) or entry)
end

local function share_of_a_step() return bytes / math.min(MOST_BYTES, journal_cap / 8) end
local function is_full(count) return count >= MOST or share_of_a_step() >= 1 end

local function copy_list(list)
  local from_end, count, length, last = 0, 0, call('LLEN', list), nil
  if cursor then
    local shifted = cursor.from_end + math.max(length - cursor.length, 0)
    from_end = redis.sha1hex(call('LINDEX', list, -shifted) or '') == cursor.last and shifted or cursor.from_end
  end
  while not is_full(count) do
    -- Sizes are unknown until read, so step by what the last ones suggest.
    local most = math.max(1, math.min(100, math.floor(MOST_BYTES / 8 * count / (bytes + 1))))
    if from_end >= length then return false end
    local entries = call('LRANGE', list, -from_end - most, -from_end - 1)
    for i = #entries, 1, -1 do copy(entries[i], {}) end
    from_end, count, last = from_end + #entries, count + #entries, entries[1]
  end
  return {from_end = from_end, length = length, last = redis.sha1hex(last)}
end

-- In the order of their ids, which nothing that comes or goes can shift.
local function copy_timed(set)
  local after = cursor
  for count = 1, MOST do
    local member = call('ZRANGEBYLEX', set .. ':entries', after and '(' .. after .. '!' or '-', '+', 'LIMIT', '0', '1')[1]
    if not member then return false end
    local event_id, serial, entry_at = string.match(member, '^(".-")(%x+) ()%[%d+,')
    after = event_id and event_id .. serial or string.match(member, '^%S+')
    if event_id then
      local about = place == 'dead' and read_json(K.errors .. id, serial .. event_id) or {}
      about.state, about.at = place, tonumber(call('ZSCORE', set, serial .. event_id))
      copy(string.sub(member, entry_at), about)
    end
    if is_full(count) then return after end
  end
end

local function scan(sorted_set)
  local next_cursor, found = unpack(call('ZSCAN', sorted_set, cursor or '0', 'COUNT', '200'))
  local members = {}
  for i = 1, #found, 2 do
    -- A key whose score is infinite has no line.
    if found[i + 1] ~= 'inf' then members[#members + 1] = found[i] end
  end
  return next_cursor ~= '0' and next_cursor, members
end

local places = {}
function places.delayed() return copy_timed(K.delayed .. id) end
function places.retrying() return copy_timed(K.retrying .. id) end
function places.dead() return copy_timed(K.dead .. id) end
function places.keys() return scan(K.busy_keys .. id) end
function places.tenants() return scan(K.tenant_backlogs .. id) end
function places.key() return copy_list(K.key_queue .. id .. ':' .. step.subject) end
function places.tenant() return copy_list(list_of(id, step.subject)) end
function places.list() return common_lists(id)[step.subject] and copy_list(common_lists(id)[step.subject]) end
function places.held()
  for _, runner in ipairs(call('SMEMBERS', K.holders)) do
    local held = holdings(runner, id)
    for i = #held, 1, -1 do copy(held[i].entry, {}) end
  end
end
function places.groups()
  local next_cursor, groups = scan(K.groups)
  for _, group in ipairs(groups) do journal_group(group) end
  return next_cursor
end
function places.queues()
  local busy = {}
  for _, queue in ipairs(call('HKEYS', K.queues)) do
    local keys = {K.delayed .. queue, K.retrying .. queue, K.dead .. queue, K.tenants .. queue, unpack(common_lists(queue))}
    if call('EXISTS', unpack(keys)) + call('HEXISTS', K.running, queue) > 0 then table.insert(busy, queue) end
  end
  return false, busy
end

if not journal_cap then return {false, {}} end
local next_cursor, subjects = places[place]()
if records[1] then journal(table.concat(records, '\30')) end
return {next_cursor and cjson.encode(next_cursor) or false, subjects or {}, math.max(#records, share_of_a_step() * MOST)}
