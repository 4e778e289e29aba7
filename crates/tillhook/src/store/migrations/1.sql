-- Written for SQLite; the PostgreSQL driver renames the types. Times are Unix milliseconds, except Stripe's `created`.
-- An `account` of '' is the source's own. In the tables that grow with every event, the widest numbers come first and
-- text last, so that PostgreSQL pads nothing.

CREATE TABLE sources (
    name TEXT PRIMARY KEY,
    livemode INTEGER NOT NULL,
    -- Until a server has had it, this is when a command first did.
    first_started_at INTEGER NOT NULL,
    has_served INTEGER NOT NULL DEFAULT 0,
    api_version TEXT,
    -- Whether apply has to look in `erased`.
    has_erased INTEGER NOT NULL DEFAULT 0,
    can_read INTEGER NOT NULL,
    reread_always INTEGER NOT NULL,
    -- The id of its own account: null until Stripe is asked, and '' if it won't say.
    own_account TEXT
);

CREATE TABLE destinations (
    name TEXT PRIMARY KEY,
    -- It is owed only the events after this one.
    after_event INTEGER NOT NULL,
    paused INTEGER NOT NULL DEFAULT 0
);

-- What each instance says a destination takes. Apply honours them all, so a rolling deploy loses no delivery.
CREATE TABLE filters (
    destination TEXT NOT NULL,
    instance INTEGER NOT NULL,
    rule TEXT NOT NULL,
    seen_at INTEGER NOT NULL,
    PRIMARY KEY (destination, instance)
);

CREATE TABLE events (
    seq INTEGER PRIMARY KEY,
    created INTEGER NOT NULL,
    received_at INTEGER NOT NULL,
    thin SMALLINT NOT NULL,
    -- What it may cause: see `Reach`.
    reach SMALLINT NOT NULL,
    -- Whether it came by sync rather than by webhook.
    recovered SMALLINT NOT NULL DEFAULT 0,
    id TEXT NOT NULL,
    source TEXT NOT NULL,
    account TEXT NOT NULL,
    kind TEXT NOT NULL,
    -- '' for none, since a null would cost PostgreSQL eight bytes.
    context TEXT NOT NULL DEFAULT '',
    api_version TEXT,
    -- Stripe's duplicates end here.
    UNIQUE (id, source)
);

CREATE TABLE bodies (event INTEGER PRIMARY KEY, body BLOB NOT NULL);

CREATE TABLE unapplied (event INTEGER PRIMARY KEY);

-- Thin events that stay unapplied until their source's own account is known.
CREATE TABLE parked (event INTEGER PRIMARY KEY, source TEXT NOT NULL);

-- Questions for Stripe. While one is leased, `due_at` is the lease's end.
CREATE TABLE reads (
    source TEXT NOT NULL,
    account TEXT NOT NULL,
    question TEXT NOT NULL,
    is_history INTEGER NOT NULL,
    -- The latest event to ask it, and when it was last asked.
    event INTEGER,
    asked_at INTEGER NOT NULL,
    due_at INTEGER NOT NULL,
    token INTEGER,
    -- Whether it was asked since it was last leased.
    again INTEGER NOT NULL DEFAULT 0,
    -- How many tries in a row have failed, and whether the last was for the key.
    failures INTEGER NOT NULL DEFAULT 0,
    refused INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (source, account, question)
) WITHOUT ROWID;
-- Every row meets the condition. It keeps a planner that thinks the queue empty from using this index to look up a key.
CREATE INDEX reads_due ON reads (source, is_history, due_at) WHERE due_at IS NOT NULL;

-- Syncs and imports: see `Task`. `due_at` is null once one has ended.
CREATE TABLE jobs (
    source TEXT NOT NULL,
    account TEXT NOT NULL,
    task INTEGER NOT NULL,
    due_at INTEGER,
    token INTEGER,
    failures INTEGER NOT NULL DEFAULT 0,
    error TEXT,
    state TEXT NOT NULL DEFAULT '{}',
    PRIMARY KEY (source, account, task)
);
CREATE INDEX jobs_due ON jobs (source, due_at);

-- The missed events that a job has listed and not yet stored.
CREATE TABLE found (
    source TEXT NOT NULL,
    account TEXT NOT NULL,
    task INTEGER NOT NULL,
    created INTEGER NOT NULL,
    -- Orders the events of one second.
    place INTEGER NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (source, account, task, created, place)
);

CREATE TABLE flags (
    event INTEGER NOT NULL,
    code TEXT NOT NULL,
    detail TEXT NOT NULL,
    flagged_at INTEGER NOT NULL,
    PRIMARY KEY (event, code)
) WITHOUT ROWID;

-- What apply found each event to be about.
CREATE TABLE filings (
    event INTEGER PRIMARY KEY,
    -- With `link`, its place among its object's events: see `Position`.
    rank INTEGER NOT NULL,
    link BLOB NOT NULL,
    source TEXT NOT NULL,
    account TEXT NOT NULL,
    object TEXT,
    -- Null where the lane is the object's own.
    lane TEXT
);
-- Some ids, such as a capability's, are the same in every connected account.
CREATE INDEX filings_by_object ON filings (object, account, rank) WHERE object IS NOT NULL;
CREATE INDEX filings_by_lane ON filings (lane, event) WHERE lane IS NOT NULL;

-- What else leads to an event: its payment, a reference, an e-mail address.
CREATE TABLE mentions (event INTEGER NOT NULL, term TEXT NOT NULL, PRIMARY KEY (term, event)) WITHOUT ROWID;

CREATE TABLE ledger (
    seq INTEGER PRIMARY KEY,
    wake_at INTEGER,
    due_by INTEGER,
    id TEXT NOT NULL,
    kind TEXT NOT NULL,
    source TEXT NOT NULL,
    account TEXT NOT NULL,
    customer TEXT,
    -- Set on the rows that lists show.
    status TEXT,
    parent TEXT,
    state BLOB NOT NULL,
    UNIQUE (id, kind, source, account)
);
CREATE INDEX ledger_timers ON ledger (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX ledger_by_customer ON ledger (customer, kind, seq) WHERE customer IS NOT NULL;
CREATE INDEX ledger_by_status ON ledger (kind, status, seq) WHERE status IS NOT NULL;

CREATE TABLE facts (
    seq INTEGER PRIMARY KEY,
    recorded_at INTEGER NOT NULL,
    -- Set if a later fact can replace it.
    revision INTEGER,
    -- Derived from the business key, so this is what records a fact once.
    id TEXT NOT NULL UNIQUE,
    source TEXT NOT NULL,
    account TEXT NOT NULL,
    kind TEXT NOT NULL,
    object TEXT NOT NULL,
    -- Null where the lane is the object's own.
    lane TEXT,
    body BLOB
);
CREATE INDEX facts_by_object ON facts (object, seq);
CREATE INDEX facts_by_lane ON facts (lane, seq) WHERE lane IS NOT NULL;

CREATE TABLE deliveries (
    id INTEGER PRIMARY KEY,
    -- An event's seq, or a fact's negated.
    message INTEGER NOT NULL,
    -- When it was recorded, or last retried by a person.
    owed_at INTEGER NOT NULL,
    -- When it is due, or else when it was finished.
    due_at INTEGER NOT NULL,
    -- When the last attempt ended, and how long it took.
    tried_at INTEGER,
    took_ms INT,
    -- The attempts that count towards the limit; `tries` also has those that an outage excused.
    attempts INT NOT NULL DEFAULT 0,
    tries INT NOT NULL DEFAULT 0,
    -- The last attempt's status code.
    status SMALLINT,
    -- See `Origin`.
    origin SMALLINT NOT NULL DEFAULT 0,
    destination TEXT NOT NULL,
    lane TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'waiting',
    -- The start of the app's reply if it is done, or why it was skipped.
    note TEXT
);
CREATE INDEX deliveries_waiting ON deliveries (destination, lane, due_at, id) WHERE state = 'waiting';
CREATE INDEX deliveries_unusual ON deliveries (state, id) WHERE state IN ('dead', 'skipped', 'dismissed');
CREATE INDEX deliveries_by_message ON deliveries (message);

-- The attempts that failed. Most deliveries have only the one that succeeds, which their own row describes.
CREATE TABLE failures (
    delivery INTEGER NOT NULL,
    number INTEGER NOT NULL,
    started_at INTEGER NOT NULL,
    took_ms INTEGER NOT NULL,
    status INTEGER,
    -- The start of the app's reply, or why there was none.
    reply TEXT NOT NULL,
    PRIMARY KEY (delivery, number)
) WITHOUT ROWID;

-- One row for each lane with waiting deliveries. While it is leased, `due_at` is the lease's end.
CREATE TABLE lanes (
    destination TEXT NOT NULL,
    lane TEXT NOT NULL,
    due_at INTEGER NOT NULL,
    token INTEGER,
    -- How many leases in a row ended without a settlement.
    lapses INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (destination, lane)
) WITHOUT ROWID;
-- See `reads_due`.
CREATE INDEX lanes_due ON lanes (destination, due_at) WHERE due_at IS NOT NULL;

-- What a destination has accepted, as far as `skip_superseded` needs to know.
CREATE TABLE marks (
    event INTEGER NOT NULL,
    rank INTEGER NOT NULL,
    link BLOB NOT NULL,
    topic TEXT NOT NULL,
    destination TEXT NOT NULL,
    PRIMARY KEY (topic, destination)
) WITHOUT ROWID;

-- Running counts, so that status costs the same however much is stored.
CREATE TABLE tallies (
    name TEXT NOT NULL,
    -- A source or a destination.
    subject TEXT NOT NULL,
    shard INTEGER NOT NULL,
    total INTEGER NOT NULL,
    PRIMARY KEY (name, subject, shard)
) WITHOUT ROWID;

-- One row for each episode of trouble, so that all instances together announce it once.
CREATE TABLE alerts (
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    -- See `Phase`.
    phase INTEGER NOT NULL,
    words TEXT NOT NULL,
    since INTEGER NOT NULL,
    seen_at INTEGER NOT NULL,
    -- A count as it stood at `seen_at`, by which its kind tells whether anything has changed.
    mark INTEGER NOT NULL,
    -- When to try posting it, until that has succeeded.
    post_at INTEGER,
    tries INTEGER NOT NULL,
    PRIMARY KEY (kind, subject)
) WITHOUT ROWID;

-- How far pruning has come in `events` and in `facts`.
CREATE TABLE pruned (name TEXT PRIMARY KEY, seq INTEGER NOT NULL);

-- Events (by seq) and facts (negated) that are to be pruned as soon as no work on them is left.
CREATE TABLE held (message INTEGER NOT NULL, PRIMARY KEY (message)) WITHOUT ROWID;

-- Digests of the ids and e-mail addresses of erased people, by which their later events are known.
CREATE TABLE erased (
    digest BLOB NOT NULL,
    -- Whether it is what the operator gave, rather than something that this led to.
    named INTEGER NOT NULL,
    erased_at INTEGER NOT NULL,
    PRIMARY KEY (digest)
) WITHOUT ROWID;
