#!lua flags=no-writes
--- include: checked history
-- ARGV: a handler, 'minutes' or 'hours', the earliest start. Reply: up to 500 records as
-- JSON, and the minutes that are not yet rolled up.
local name, resolution, since = unpack(ARGV)
local unrolled = {}
for start, measures in pairs(tallied_minutes(name)) do
  measures.start = start
  table.insert(unrolled, cjson.encode(measures))
end
local key = (resolution == 'hours' and K.hours or K.minutes) .. name
return {call('ZRANGEBYSCORE', key, since, '+inf', 'LIMIT', '0', '500'), unrolled}
