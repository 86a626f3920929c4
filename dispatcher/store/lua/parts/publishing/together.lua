--- include: transaction publishing queue/add_all
-- A shorter route than `publish` for many events of one topic that are due now, small, and without
-- a tenant or anything to decide.

local function can_go_together(destinations)
  for _, destination in ipairs(destinations) do
    if destination.ordered or destination.intake then return false end
  end
  return true
end

local function publish_together(topic, entries, destinations, destinations_json)
  for _, destination in ipairs(destinations) do
    local id = destination.id
    if id == 'unrouted' then
      call('RPUSH', call('EXISTS', K.rerouting) == 1 and K.rerouting or K.unrouted, unpack(entries))
    else
      count(id, 'arrived', #entries)
      enqueue_all(id, entries)
    end
  end
  local heading = 'P' .. destinations_json .. '\n'
  for _, entry in ipairs(entries) do journal(heading, entry) end
  messages[#messages + 1] = {'PUBLISH', C.topic .. topic, each = entries}
end
