#!lua flags=allow-oom
--- include: record/reader record/switch server_run collections
-- Gives a recorder the journal from its offset, and drops what every recorder has committed.
-- ARGV[1]: see store/journal.py. Reply: JSON {outcome, now, ...}, and for 'read' the records, in segments.
-- Each is its bytes and its size. Lua is slow with long strings, so a large one's key stands for its bytes.
local MOST_BYTES, MOST_SEGMENTS, MOST_RECORDERS = request.restoring and 2 ^ 20 or 2 ^ 22, 1000, 2
local LEASE, TIME_TO_ANSWER, AWAITED_FOR, AS_FRESH = 5000, 2000, 3600000, 5000
local TIME_TO_APPLY = 1500
local store, known_server = unpack(call('HMGET', K.stats, 'born', 'recorded_server'))
local recorders = {}
for place, json in pairs(read_hash(K.recorders)) do recorders[place] = cjson.decode(json) end
local restorer = read_json(K.stats, 'restorer')
local another_is_restoring = restorer and restorer.id ~= request.id and (restorer.ends or 0) > now
local candidate = read_json(K.stats, 'candidate')
if candidate and candidate.seen < now - LEASE then candidate = nil end
has_lost_writes = has_lost_writes and noted_position ~= request.expected
  or request.began_in ~= nil and request.began_in ~= store

local function answer(outcome, fields, records)
  fields.outcome, fields.now, fields.store = outcome, now, call('HGET', K.stats, 'born') or ''
  return {cjson.encode(fields), records or {}}
end

-- An idle recorder is silent, so it is asked, and has a moment to answer by reading.
local function is_at_work(place, recorder)
  if not recorder.owner or recorder.error then return false end
  if not recorder.asked and recorder.seen < now - TIME_TO_ANSWER then
    recorder.asked = now
    call('HSET', K.recorders, place, cjson.encode(recorder))
    call('SPUBLISH', C.journal, '')
  end
  return (recorder.asked or now) > now - TIME_TO_ANSWER
end

-- One recorder for each database, and only so many databases, since each reads everything.
local function must_stand_by()
  local own, others = recorders[request.place], {}
  if own and own.owner == request.owner and not own.asked then return false end
  if request.is_shared and own and own.owner ~= request.owner and is_at_work(request.place, own) then return true end
  for place in pairs(recorders) do
    if place ~= request.place then table.insert(others, place) end
  end
  local at_work = 0
  for _, place in ipairs(#others >= MOST_RECORDERS and others or {}) do
    if is_at_work(place, recorders[place]) then at_work = at_work + 1 end
  end
  return at_work >= MOST_RECORDERS
end

local function claim_restoring()
  restorer = {id = request.id, written_at = request.written_at, ends = now + LEASE}
  call('HSET', K.stats, 'restorer', cjson.encode(restorer))
end

-- A record that had rivals gives them a moment to apply, and the one that was whole last is chosen.
-- One that has read nothing can't know whether it has rivals.
local function is_chosen()
  if not (request.has_rivals or request.began_in) or restorer and restorer.id == request.id and restorer.ends then return true end
  if not candidate then call('SPUBLISH', C.journal, '') end
  local closes = candidate and candidate.closes or now + TIME_TO_APPLY
  if candidate and candidate.id ~= request.id and candidate.whole_at >= request.whole_at then return false end
  call('HSET', K.stats, 'candidate', cjson.encode({id = request.id, whole_at = request.whole_at, seen = now, closes = closes}))
  return closes <= now
end

local function ask_for_resends() call('HSET', K.stats, 'resend_before', now, 'resend_to', request.id) end

-- Only the record that asked can tell which of the offered events are missing, so long as it is there.
local function may_take_offers()
  local asker = call('HGET', K.stats, 'resend_to')
  for place, recorder in pairs(asker ~= request.id and recorders or {}) do
    if recorder.id == asker and is_at_work(place, recorder) then return false end
  end
  return true
end

-- Of several records, one restores. A later one does only if it knows more.
local function after_loss()
  if another_is_restoring then return answer('standby', {}) end
  local own, was_whole = recorders[request.place], noted_position >= 0 and not (restorer and restorer.ends)
  local found = {position = noted_position, start = noted_offset, last_read_at = was_whole and own and own.seen or 0}
  if restorer and restorer.id ~= request.id and not restorer.ends
    and request.written_at <= restorer.written_at + (restorer.id == 'reset' and 0 or AS_FRESH) then
    return answer(restorer.id == 'reset' and 'reset' or 'restored', found)
  end
  if request.holding then hold_claims() end
  if not is_chosen() then return answer('applied', {}) end
  call('HDEL', K.stats, 'candidate')
  claim_restoring()
  ask_for_resends()
  return answer('lost', found)
end

local function tend_hold()
  if request.restoring and not another_is_restoring then claim_restoring() end
  if request.restoring and request.holding then
    hold_claims()
  elseif not (another_is_restoring or candidate) then
    call('HDEL', K.calls, 'hold')
  end
end

local function drop_what_is_committed(journal_end)
  local committed = request.offset
  for place, recorder in pairs(recorders) do
    if place ~= request.place and (recorder.seen < now - AWAITED_FOR or recorder.id == request.id) then
      call('HDEL', K.recorders, place)
    elseif place ~= request.place and recorder.offset then
      committed = math.min(committed, recorder.offset)
    end
  end
  for _ = 1, MOST_SEGMENTS do
    local oldest = tonumber(call('LINDEX', K.journal_segments, '0'))
    -- Small segments cost more than their bytes.
    local too_many = call('LLEN', K.journal_segments) * 512 > journal_cap + 0
    if not oldest or oldest >= committed and not too_many then return oldest or journal_end end
    drop_oldest_segment()
  end
  return tonumber(call('LINDEX', K.journal_segments, '0')) or journal_end
end

-- From the first segment that is still there, and as far as they follow each other.
local function read_segments(start, journal_end)
  local function segment_at(offset)
    local key = K.journal_segment .. string.format('%d', offset)
    local size = call('STRLEN', key)
    return size > 0 and {size > LARGE_BYTES and key or call('GETRANGE', key, '0', '-1'), size}
  end
  local segment, segments, size, inline = segment_at(start), {}, 0, 0
  if not segment and start < journal_end then
    local missing = start
    start = journal_end
    for _, offset in ipairs(call('LRANGE', K.journal_segments, '0', '-1')) do
      if offset + 0 > missing then start = math.min(start, offset + 0) end
    end
    segment = segment_at(start)
  end
  while segment do
    segments[#segments + 1], size = segment, size + segment[2]
    inline = inline + #segment[1]
    segment = size < MOST_BYTES and inline < 2 ^ 20 and #segments < MOST_SEGMENTS and segment_at(start + size)
  end
  return start, segments, size
end

if request.only_store and (request.only_store ~= store or has_lost_writes) then return answer('foreign', {}) end
-- Subscribers of 0.1.0 keep no journal.
if format == '1' then return answer('standby', {}) end
if must_stand_by() then return answer('standby', {has_rivals = not request.is_shared}) end
if journal_cap then set_cap() else turn_on() end
server_has_settled()
local server = call('HGET', K.stats, 'server')
if server ~= known_server then
  -- What it lost may be only what no recorder had read.
  if known_server then ask_for_resends() end
  call('HSET', K.stats, 'recorded_server', server)
end
if has_lost_writes then return after_loss() end

tend_hold()
local journal_end = close_segment()
local start, records, size = read_segments(math.max(request.offset, drop_what_is_committed(journal_end)), journal_end)
local position = request.position + start - request.offset + size
if position > noted_position then
  call('HSET', K.records, request.id, string.format('%d %d', position, start + size))
end
call('HSET', K.recorders, request.place, cjson.encode({
  id = request.id, owner = not request.leaving and request.owner or nil, offset = request.offset, seen = now,
  error = request.error, pending = request.pending_bytes,
}))
local is_others_loss = another_is_restoring or candidate
if not is_others_loss and request.complete_at > (tonumber(call('HGET', K.stats, 'recorded_until')) or 0) then
  call('HSET', K.stats, 'recorded_until', request.complete_at)
end
local offer = not is_others_loss and call('LINDEX', K.resent, '0')
local found = {
  start = start, reached_end = start + size >= journal_end, resent = offer and may_take_offers() and offer,
  has_rivals = call('HLEN', K.recorders) > 1,
}
return answer('read', found, records)
