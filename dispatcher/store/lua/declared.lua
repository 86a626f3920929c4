#!lua flags=no-writes
--- include: checked
-- ARGV[1]: an app. Reply: its latest declaration as JSON, or nil.
local app = call('HGET', K.apps, ARGV[1])
local digests = app and cjson.decode(app).digests
return digests and call('HGET', K.declarations, digests[#digests])
