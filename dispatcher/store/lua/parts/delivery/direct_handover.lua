--- include: hold handover
-- For a script's only event. If it would be first in line and under no limit, claiming it is only
-- holding it, so `admit` can hand it over without queueing it.

-- `try` is `attempt` or `pcall`.
local function allow_handover(destination, offering, try)
  function destination.takes(entry, state)
    if state and (state.tenant or state.large or (state.expires or now + 1) <= now) then return false end
    local ok, is_handed = try(hand_over, offering, destination.id, function(request, id)
      local ticket = string.match(entry, '%d+') .. ':' .. request.call .. ':1'
      hold(request, id, {ticket, entry})
      return ticket, entry, destination.attempts
    end)
    return ok and is_handed
  end
end
