#!lua flags=no-writes
--- include: checked
-- ARGV: a group's id, and how many results the caller has. Reply: the next ones, or nil if
-- there is no such group.
local id, start, results = ARGV[1], ARGV[2], {}
if call('HEXISTS', K.group .. id, 'summary') == 0 then return false end
while not tired() do
  local page = call('LRANGE', K.results .. id, start + #results, start + #results + math.min(#results, 31))
  if #page == 0 then break end
  for _, result in ipairs(page) do
    table.insert(results, result)
    effort = effort + 0.1 + #result / 8192
  end
end
return results
