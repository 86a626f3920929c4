"""Every key and channel. A script writes `K.ready .. id` for `{namespace}:ready:<queue>`.

A spelling that ends in a colon is followed by what its comment shows in angle brackets.
"""

FORMAT = 2

KEYS = {
    # What is declared
    "meta": "meta",  # hash: the format, the journal's cap, a test's clock, cached routes
    "stats": "facts",  # hash: the store's id, its server's run, serials and counters
    "apps": "apps",  # hash: app -> the declarations in force
    "declarations": "declarations",  # hash: digest -> an app's handlers
    "queues": "handlers",  # hash: queue -> its name, options, topics and an operator's controls
    "names": "names",  # hash: a handler's name -> its queue, if that began under another
    "routes": "routes",  # sorted set: literal prefix, pattern, queue
    "schedules": "schedules",  # hash: queue -> its last firing
    # Where a delivery can be
    "ready": "ready:",  # <queue> list: due, and free to be claimed
    "held": "held:",  # <runner>:<queue> hash: ticket -> claimed entry
    "quarantine": "suspects:",  # <queue> list: to be run alone
    "delayed": "delayed:",  # <queue> timed set, by due time
    "retrying": "retrying:",  # <queue> timed set, by the next attempt's time
    "dead": "dead:",  # <queue> timed set, by time of death
    "key_queue": "lane:",  # <queue>:<key> list: behind an earlier event with that key
    "held_back": "intake:",  # <queue> list: new events, kept back while older ones move in
    "unrouted": "unrouted",  # list: events that no handler matches
    "rerouting": "sorting",  # list: unrouted events being offered to new handlers
    "inbox": "inbox",  # list: events in the wire format, from any language
    "outgoing": "outgoing",  # list: emitted events that wait for room in Redis
    "outgoing_failed": "outgoing-failed",  # list: those that met an error, and later ones like them
    "large": "large",  # hash: serial -> a large event's body, which its deliveries share
    # Tenants; all of these are gone while no tenant has anything waiting or running
    "tenant": "tenant:",  # <queue>:<tenant> list: that tenant's due deliveries
    "tenants": "tenants:",  # <queue> hash: how many wait in tenants' lists
    "tenant_backlogs": "tenant-backlogs:",  # <queue> sorted set: tenant -> how many wait
    "new_tenants": "new-tenants:",  # <queue> list: those that have had no turn yet
    "turns": "turns:",  # <queue> sorted set: tenant -> the running time that it has had
    "tenant_debts": "tenant-debts:",  # <queue> sorted set: the same, while it has none waiting
    "throttled": "throttled:",  # <queue> sorted set: tenant at a limit -> when to look again
    "tenant_costs": "tenant-costs:",  # <queue> hash: tenant -> its usual run time
    "tenant_running": "tenant-running:",  # <queue> hash: limited tenant -> deliveries held
    # Following and controlling
    "tenant_controls": "tenant-controls:",  # <queue> hash: tenant -> an operator's pause and limit
    "tracked": "tracked:",  # <id> string: a tracked event's status; expires a day after its end
    "withdrawn": "withdrawn:",  # <queue> hash: a listed delivery -> why it is not to run
    "put_off": "put-off",  # hash: queue -> its withdrawn deliveries that are to run later
    "aborts": "aborts",  # set: runner, queue and ticket of each running delivery to interrupt
    # The journal
    "journal": "journal",  # string: what has happened, for the recorder
    "journal_segment": "journal:",  # <offset> string: an earlier part of it
    "journal_segments": "journal-segments",  # list: those offsets
    "records": "records",  # hash: a record's id -> how far it has read
    "recorders": "recorders",  # hash: a record's place -> who keeps it, and any error
    "notices": "notices",  # hash: the record's latest gap, loss and resend; expires
    "resent": "resent",  # list: producers' latest events, after a loss; expires
    # Indexes
    "large_users": "large-users",  # hash: serial -> deliveries that share that body
    "waiting_for_room": "waiting-for-room",  # set: queues whose emits didn't fit
    "failing_topics": "failing-topics",  # set: the topics in `outgoing-failed`
    "rate_turns": "rate-turns:",  # <rate> sorted set: queue -> its use of a shared rate; expires
    "due": "due",  # sorted set: queue -> when it next has something to claim
    "running": "running",  # hash: queue -> deliveries held
    "busy_keys": "lanes:",  # <queue> sorted set: busy key -> due time of the next in line
    "behind": "behind",  # hash: queue -> deliveries behind their keys
    "blocked": "blocked:",  # <queue> set: keys whose first event is a dead letter
    "retrying_since": "retrying-since:",  # <queue> sorted set: ref -> when it was first due
    "errors": "errors:",  # <queue> hash: a dead letter's ref -> error and traceback
    "quarantined": "suspected",  # set: queues with deliveries in quarantine
    "merging": "moving",  # set: queues that are being merged into another
    "holding_back": "catching-up",  # set: queues whose new events are held back
    # Who is working
    "runners": "runners",  # hash: runner -> its subscriber's description
    "calls": "calls",  # hash: runner -> the number of its last settle-and-claim
    "offers": "offers",  # sorted set: idle runner -> until when it may be handed a delivery
    "serves": "serves:",  # <runner> hash: the queues that it may be handed one from
    "handed": "handed",  # hash: runner -> a hand-over that it has yet to confirm
    "series": "series:",  # <queue> sorted set: runner -> how far it has got in its series
    "holders": "holders",  # set: runners that may hold deliveries
    "timers": "chores",  # sorted set: leases, schedules and maintenance -> when they fall due
    "rates": "paces",  # sorted set: rate -> its next start
    # Recognising repeats
    "senders": "senders",  # sorted set: sender -> the stamp of its last event
    "readers": "readers",  # sorted set: inbox or adopted list -> its last batch
    "reread": "reread:",  # <source> sorted set: its refused entries that are to be read again
    "heard": "heard:",  # <channel> hash: marker -> an adopted channel's messages stored since
    "seen": "seen",  # sorted set: topic and caller's id -> when to forget it
    "unique": "unique",  # hash: topic and key -> unfinished deliveries
    "unique_until": "unique-until",  # hash: topic and key -> when that event expires
    "debounces": "bursts",  # hash: topic and key -> the debounced event now waiting
    "outbox_tokens": "outbox-tokens",  # sorted set: an outbox's published row -> when
    "outboxes": "outboxes",  # hash: outbox -> what a relay last saw of it
    # Fan-in and replies
    "group": "group:",  # <id> hash: progress
    "groups": "groups",  # sorted set: groups with a summary, by start
    "results": "results:",  # <id> list: what a group's handlers returned
    "reply": "reply:",  # <id> list: an answer; expires
    # History
    "counters": "tally:",  # <queue> hash: minute and measure -> count, until it is rolled up
    "totals": "totals:",  # <queue> hash: measure -> count
    "minutes": "minutes:",  # <queue> sorted set: two days of records; expires
    "hours": "hours:",  # <queue> sorted set: 90 days of records; expires
    "failures": "failures",  # hash: queue -> its last failure
}

# These follow `{namespace}:<database>:`, since Redis's channels ignore the database.
CHANNELS = {
    "wake": "wake",  # sharded: queues with work, and runners that lost their lease
    "keepers": "keepers",  # sharded: a timer falls due before the next idle sweep
    "relays": "relays",  # sharded: a writer has left rows of an outbox to the relays
    "journal": "journal",  # sharded: the journal has something new
    "keeper": "keeper:",  # <subscriber> sharded: its presence, and questions to it
    "runner": "runner:",  # <runner> sharded: deliveries that are handed to it
    "answers": "answers:",  # <process> sharded: the answers to its requests
    "marker": "marker:",  # <channel>: places in an adopted channel, to count its messages from
    "topic": "topic:",  # <topic>: each event, for live listeners
}
