-- An entry is the JSON array [due, state, id, topic, key, headers, data], with line breaks where
-- Lua splits it. Lua owns `due` and `state` (0 when empty). The rest is the body: opaque bytes.

local function make_entry(due, state, body)
  return state and state.unreadable and body
    or string.format('[%d,%s,\n', due, state and next(state) and cjson.encode(state) or '0') .. body
end

local function parse(entry)
  local due, state, body_at = string.match(entry, '^%[(%d+),([^\n]+),\n()')
  local readable = due and #due == 13
  if state == '0' then
    state = {}
  elseif readable then
    readable, state = pcall(cjson.decode, state)
  end
  if not readable or type(state) ~= 'table' then return now, {unreadable = true}, entry end
  return tonumber(due), state, string.sub(entry, body_at)
end

-- The id and the key stay in their JSON quotes. No key is '0'.
local function describe(body)
  local id, topic, key = string.match(body, '^("[^\n]*"),\n"([^"\n]*)",([^\n]+),\n')
  return id or '"unreadable"', topic or '', key or '0'
end
