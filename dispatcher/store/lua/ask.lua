#!lua flags=allow-oom
--- include: checked finish
-- Questions to keepers, and their answers. ARGV[2..]: 'ask', a question's id and subscribers; or
-- 'answer', the id and JSON; or 'collect' and the id. Reply: how many heard, or the answers.
local action, id = ARGV[2], ARGV[3]
if action == 'answer' then return answer(id, ARGV[4]) end
if action == 'collect' then return call('LRANGE', K.reply .. id, '0', '-1') end
local heard = 0
for i = 4, #ARGV do heard = heard + call('SPUBLISH', C.keeper .. ARGV[i], id) end
return heard
