#!lua flags=allow-oom
--- include: checked bury
-- A keeper reports that its runner has ended.
-- ARGV[2]: JSON {runner, verdicts = {handler: {ticket: verdict}}}. Reply: how many went back.
local request = cjson.decode(ARGV[2])
return done(bury(request.runner, request.verdicts, {kind = 'returned'}))
