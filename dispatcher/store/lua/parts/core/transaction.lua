--- include: notify journal
-- Redis keeps what a failing script has written. Here each write is noted with its opposite, so a
-- step that fails leaves no trace. Messages wait until the end.
local raw, undo, writes, messages = redis.call, {}, 0, {}
-- What has to be read before a command, or else what undoes it. 'later' is sent only at the end.
local UNDOING = {
  HSET = 'HGET', HDEL = 'HGET', ZADD = 'ZSCORE', ZREM = 'ZSCORE', ZINCRBY = 'ZSCORE', HINCRBY = 'HSET',
  RPUSH = 'RPOP', LPUSH = 'LPOP', LPOP = 'LPUSH', RENAME = 'RENAME', SET = 'GET', SADD = 'SREM', SREM = 'SADD', HSETNX = 'HDEL',
  SPUBLISH = 'later', PUBLISH = 'later', PEXPIRE = 'later',
}

-- Four places each, since a table for each would cost as much as the write.
local function note(command, key, first, second)
  undo[writes + 1], undo[writes + 2], undo[writes + 3], undo[writes + 4] = command, key, first, second or false
  writes = writes + 4
end

local function call_undoably(command, key, ...)
  local opposite = UNDOING[command]
  if not opposite then return raw(command, key, ...) end
  local first, second = ...
  if opposite == 'later' then
    messages[#messages + 1] = {command, key, ...}
    return 0
  elseif opposite == 'HGET' then
    for i = 1, select('#', ...), command == 'HSET' and 2 or 1 do
      local field = select(i, ...)
      local old = raw('HGET', key, field)
      note(old and 'HSET' or 'HDEL', key, field, old)
    end
    return raw(command, key, ...)
  elseif opposite == 'GET' then
    local lasts, old = raw('PTTL', key), raw(command, key, first, 'GET', select(2, ...))
    if lasts > 0 then note('PEXPIRE', key, lasts) end
    return note(old and 'SET' or 'DEL', key, old or key)
  elseif opposite == 'ZSCORE' and first ~= 'NX' then
    local member = select(-1, ...)
    local old = raw('ZSCORE', key, member)
    note(old and 'ZADD' or 'ZREM', key, old or member, old and member)
    return raw(command, key, ...)
  end
  local reply = raw(command, key, ...)
  if command == 'HINCRBY' then
    local old = reply - second
    note(old ~= 0 and 'HSET' or 'HDEL', key, first, old ~= 0 and old)
  elseif command == 'RPUSH' or command == 'LPUSH' then
    note(opposite, key, select('#', ...))
  elseif command == 'ZADD' then
    if reply == 1 then note('ZREM', key, (select(-1, ...))) end
  elseif command == 'RENAME' then
    note(opposite, first, key)
  elseif command == 'LPOP' and reply or reply == 1 then
    note(opposite, key, command == 'LPOP' and (first and reply or {reply}) or first)
  end
  return reply
end

local function undo_last()
  local command, key, first, second = unpack(undo, writes - 3, writes)
  writes = writes - 4
  if type(command) == 'function' then return command() end
  if second then return raw(command, key, first, second) end
  if type(first) ~= 'table' then return raw(command, key, first) end
  for i = #first, 1, -1 do raw(command, key, first[i]) end
end

-- For a large write that is made directly, since reading it first would cost too much.
local function on_error(take_back) note(take_back, false, false) end

-- Like pcall, and on an error takes back what `step` wrote.
local function attempt(step, ...)
  local written, sent, recorded = writes, #messages, #journal_records
  local ok, result, more = pcall(step, ...)
  if ok then return true, result, more end
  while writes > written do undo_last() end
  while #messages > sent do table.remove(messages) end
  while #journal_records > recorded do table.remove(journal_records) end
  queue_cache, gathered_counts = nil, nil
  return false, type(result) == 'table' and result.err or tostring(result)
end

-- In stretches of under 8 kB, since Lua reads a longer string again each time that it grows.
local function write_records(pieces)
  local first, last, bytes = 1, #pieces, 0
  for i = 1, last do
    bytes = bytes + #pieces[i]
    if i == last or bytes + #pieces[i + 1] > 8000 then
      journal(i == first and pieces[i] or table.concat(pieces, '', first, i), '', '', i < last)
      first, bytes = i + 1, 0
    end
  end
end

-- The body of a script that writes: all of it happens, or none.
local function transaction(body)
  local direct = call
  call, journal_records = call_undoably, {}
  local ok, reply = attempt(body)
  local records = journal_records
  call, journal_records = direct, nil
  if not ok then return string.find(reply, '^INVALID') and redis.error_reply(reply) or error({err = reply}) end
  write_records(records)
  pcall(send_wake_ups) -- if their index is broken, every claim says so
  for _, message in ipairs(messages) do
    if message.each then
      for _, text in ipairs(message.each) do redis.pcall(message[1], message[2], text) end
    else
      redis.pcall(unpack(message))
    end
  end
  return reply
end
