-- Puts back what has yet to start of a queue's series, and makes their next confirmations fail.
local function close_series(id)
  for _, runner in ipairs(call('ZRANGE', K.series .. id, '0', '-1')) do
    --- include: series_end
    local place = confirmed_place(runner, id)
    call('ZADD', K.series .. id, string.format('%d', place + SERIES_CLOSED), runner)
    shorten_series(runner, id, place)
  end
end
