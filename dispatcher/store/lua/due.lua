#!lua flags=no-writes
--- include: checked
-- The sweep that follows each subscription. Reply: handlers and the milliseconds until each is due.
local due = call('ZRANGE', K.due, '0', '-1', 'WITHSCORES')
for i = 2, #due, 2 do due[i] = math.max(due[i] - now, 0) end
return due
