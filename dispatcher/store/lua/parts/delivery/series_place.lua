-- No more of a series starts once its score is above any that its runner can confirm.
local SERIES_CLOSED = 2 ^ 52

local function confirmed_place(runner, id) return math.fmod(tonumber(call('ZSCORE', K.series .. id, runner)) or 0, SERIES_CLOSED) end
