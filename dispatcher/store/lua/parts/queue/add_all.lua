--- include: notify
-- As add.lua, at the back, for entries with no tenant.
local function enqueue_all(id, entries)
  if call('RPUSH', K.ready .. id, unpack(entries)) == #entries then notify(id, now) end
end
