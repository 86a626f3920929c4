#!lua flags=allow-oom
--- include: checked finish
-- Removes an event that is still delayed. ARGV[2]: its id as JSON. ARGV[3]: an id for this call,
-- by which a resend gets the same reply. Reply: the number of deliveries removed.
local id, receipt = ARGV[2], K.reply .. ARGV[3]
local removed = tonumber(call('LINDEX', receipt, '0'))
if removed then return removed end
removed = 0
local names = call('HKEYS', K.handlers)
table.insert(names, UNROUTED.name)
for _, name in ipairs(names) do
  local shelf = K.delayed .. name
  for _, ref in ipairs(refs_of(shelf, id)) do
    if tonumber(call('ZSCORE', shelf, ref)) > now then
      local _, state, body = parse(unshelve(shelf, ref))
      finish(name, state, body, 'purged')
      removed = removed + 1
    end
  end
end
if removed > 0 then answer(ARGV[3], removed) end
return done(removed)
