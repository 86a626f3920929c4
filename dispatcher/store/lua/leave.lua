#!lua flags=allow-oom
--- include: checked bury
-- A keeper reports that its runner has ended.
-- ARGV[1]: JSON {runner, verdicts = {handler: {ticket: verdict}}}. Reply: how many went back.
local request = cjson.decode(ARGV[1])
return done(bury(request.runner, request.verdicts, {kind = 'returned'}))
