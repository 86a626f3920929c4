#!lua flags=allow-oom
--- include: format transaction queue_records queue/tenants
-- An operator's controls, which outlast deploys. ARGV[1]: JSON {name, tenant, paused} or {name,
-- tenant, limit = {rate, max_running, lasts}}; false clears one. Reply: 0 for an unknown handler.
local change = cjson.decode(ARGV[1])
local queue = queue_with(queue_id_of(change.name))
if not queue then return 0 end

return transaction(function()
  local controls = K.tenant_controls .. queue.id
  local control = not change.tenant and queue or read_json(controls, change.tenant) or {}
  if change.paused ~= nil then control.paused = change.paused or nil end
  if change.limit ~= nil then
    control.limit = change.limit or nil
    if change.limit and change.limit.lasts then control.limit.ends = now + change.limit.lasts end
  end
  if change.tenant then
    if next(control) then call('HSET', controls, change.tenant, cjson.encode(control)) else call('HDEL', controls, change.tenant) end
    queue.tenant_controls = call('EXISTS', controls) == 1 or nil
    unthrottle(queue.id, change.tenant)
  end
  queue.controlled = {
    at = now, action = change.paused and 'pause' or change.paused == false and 'resume' or change.limit and 'limit' or 'unlimit',
  }
  save_queue(queue)
  forget_routes()
  journal(DECLARED)
  return 1
end)
