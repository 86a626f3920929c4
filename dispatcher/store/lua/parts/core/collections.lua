local function add_to(hash, field, change)
  local total = call('HINCRBY', hash, field, string.format('%d', change))
  if total <= 0 then redis.call('HDEL', hash, field) end -- undoing the sum undoes this too
  return total
end

local function first_of(sorted_set)
  local first = call('ZRANGE', sorted_set, '0', '0', 'WITHSCORES')
  return first[1], tonumber(first[2])
end

local function starting_with(sorted_set, prefix, most)
  return call('ZRANGEBYLEX', sorted_set, '[' .. prefix, '(' .. prefix .. '\255', 'LIMIT', '0', most)
end

local function read_json(hash, field)
  local json = call('HGET', hash, field)
  return json and cjson.decode(json) or nil
end

local function read_hash(key)
  local flat, hash = call('HGETALL', key), {}
  for i = 1, #flat, 2 do hash[flat[i]] = flat[i + 1] end
  return hash
end

local function contains(list, wanted)
  for _, item in ipairs(list or {}) do
    if item == wanted then return true end
  end
  return false
end
