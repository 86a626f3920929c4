#!lua flags=no-writes
--- include: format collections
-- Reply: JSON {now, is_on, unread (bytes that are yet to become rows), recorders, notices}.
local start = tonumber(call('HGET', K.stats, 'journal_start')) or 0
local unread = start - (tonumber(call('LINDEX', K.journal_segments, '0')) or start) + call('STRLEN', K.journal)
local recorders, pending = read_hash(K.recorders), 0
for _, json in pairs(recorders) do
  local recorder = cjson.decode(json)
  pending = math.max(pending, recorder.owner and recorder.seen > now - 5000 and recorder.pending or 0)
end
return cjson.encode({
  now = now, is_on = journal_cap and true, unread = unread + pending,
  recorders = recorders, notices = read_hash(K.notices),
})
