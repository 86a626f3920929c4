#!lua flags=no-writes
--- include: checked groups
-- ARGV[2]: a group's id, or '' for the newest ARGV[3]. Reply: JSON {now, groups}.
local groups = {}
for _, id in ipairs(ARGV[2] ~= '' and {ARGV[2]} or call('ZREVRANGE', K.groups, '0', ARGV[3] - 1)) do
  local group = read_hash(K.group .. id)
  group.id = id
  if group.summary then table.insert(groups, group) end
end
return cjson.encode({now = now, groups = groups})
