"""Deliberate faults that the state machine must find: a script, its text, and the replacement."""

MUTATIONS = {
    "a resent publish is a new event": (
        "parts/publishing/publishing.lua",
        "elseif sender ~= '' and call(",
        "elseif false and call(",
    ),
    "a resent claim is applied again": (
        "settle_and_claim.lua",
        "request.call > last_call + 0,",
        "true,",
    ),
    "a freed slot wakes nobody": (
        "parts/delivery/holding.lua",
        "if queue.max_running or queue.limit then notify(queue.id, now) end",
        "",
    ),
    "a wake-up is indexed but not sent": (
        "parts/core/notify.lua",
        "call('SPUBLISH', C.wake, queue_id)",
        "",
    ),
    "a key's line is last in, first out": (
        "parts/delivery/ordering.lua",
        "call('RPUSH', K.key_queue ..",
        "call('LPUSH', K.key_queue ..",
    ),
    "a dead letter never blocks its key": (
        "parts/delivery/dead_letters.lua",
        "if queue.skip_dead then",
        "if true then",
    ),
    "an unreadable dead letter still claims its key": (
        "parts/delivery/retry.lua",
        "not (state.lane or state.large) and entry",
        "entry",
    ),
    "a runner's end drops a delivery": (
        "parts/maintenance/leases.lua",
        "i = #held, 1, -1",
        "i = #held, 2, -1",
    ),
    "a connected subscriber is taken for dead": (
        "parts/maintenance/timer_kinds.lua",
        " and not is_connected(runner)",
        "",
    ),
    "a summary doesn't wait for the seal": (
        "parts/publishing/groups.lua",
        " or not (group.sealed or group.abandoned)",
        "",
    ),
    "a summary can fire twice": ("parts/publishing/groups.lua", " or group.ended or ", " or "),
    "new events overtake older ones that are moving in": (
        "parts/publishing/admit.lua",
        "elseif destination.intake then",
        "elseif false then",
    ),
    "one purged from quarantine keeps its slot": ("purge.lua", "notify(id, now)", ""),
    "a rate allows one too many": ("parts/limits/rates.lua", "/ interval) + 1", "/ interval) + 2"),
    "a tick fires for each who saw it due": ("fire.lua", "~= firing.at then", "== -1 then"),
    "a schedule's runs overlap": ("fire.lua", "not queue.schedule.overlap or nil", "nil"),
    "a failed request isn't answered": (
        "parts/delivery/retry.lua",
        "    answer_request(state.reply, cjson.encode({error = failure.error}))\n",
        "",
    ),
    "a request goes to several handlers": ("request.lua", "#responders == 1", "true"),
    "callers' ids are never forgotten": (
        "parts/maintenance/retention.lua",
        "forget_oldest(K.seen, now)",
        "",
    ),
    "a failed step keeps its writes": (
        "parts/core/transaction.lua",
        "while writes > written do",
        "while false do",
    ),
    "a crash of newer code ends its routes": (
        "parts/deploys/declarations.lua",
        "if not has_another then",
        "if false then",
    ),
    "a restart makes code newer": (
        "parts/deploys/declarations.lua",
        "if not app.ranks[digest] then",
        "if true then",
    ),
    "a hand-over that was missed is kept": (
        "settle_and_claim.lua",
        "~= request.accepted then",
        "== -1 then",
    ),
    "a keeper gives back a hand-over that its runner took": (
        "sweep.lua",
        "tonumber(its_call) == accepted",
        "false",
    ),
    "a tenant's slot is never freed": (
        "parts/delivery/holding.lua",
        "unthrottle(queue.id, tenant)",
        "",
    ),
    "a cancelled event still runs": (
        "cancel.lua",
        "set_withdrawal(id, withdrawal_of(due, state, body), '')",
        "",
    ),
    "an aborted event is retried": (
        "parts/delivery/retry.lua",
        "if outcome.aborted then",
        "if false then",
    ),
    "a checkpoint is forgotten": (
        "parts/one_event/progress.lua",
        "report.checkpoint or state.checkpoint",
        "nil",
    ),
}
QUICK_TO_FIND = ("a resent publish is a new event", "a wake-up is indexed but not sent")
# Random steps seldom reach these, so `test_series.py` looks for them.
SERIES_MUTATIONS = {
    "a series that nobody heard of stays": ("parts/delivery/wants.lua", "#taken == 2", "false"),
    "a series ends without its key": (
        "parts/delivery/series_end.lua",
        "state.lane = key and true or nil",
        "",
    ),
    "a series runs in spite of a rate": (
        "parts/delivery/claim.lua",
        "(rate or batch_size",
        "(batch_size",
    ),
    "a crash repeats a whole series": (
        "parts/delivery/series_end.lua",
        "reached or confirmed)",
        "reached or confirmed - confirmed % 1000 + 1)",
    ),
}
