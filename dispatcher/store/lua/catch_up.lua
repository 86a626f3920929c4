#!lua flags=allow-oom
--- include: checked catch_up
-- One step of moving older events to newly declared handlers. Reply: 1 if there is more.
return done(catch_up() and 1 or 0)
