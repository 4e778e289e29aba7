-- Format 2 gives tables their ordinary names. Every write of a format 1 instance names something that is renamed here,
-- so one that is still running can change nothing.

ALTER TABLE filters RENAME TO destination_filters;
ALTER TABLE reads RENAME TO stripe_reads;
ALTER TABLE jobs RENAME TO sync_jobs;
ALTER TABLE found RENAME TO missed_events;
ALTER TABLE filings RENAME TO event_index;
ALTER TABLE failures RENAME TO failed_attempts;
ALTER TABLE tallies RENAME TO counters;
ALTER TABLE pruned RENAME TO prune_cursors;
ALTER TABLE held RENAME TO prune_queue;
ALTER TABLE erased RENAME TO tombstones;
ALTER TABLE destinations RENAME COLUMN paused TO is_paused;
ALTER TABLE lanes RENAME COLUMN token TO lease_token;
ALTER TABLE alerts RENAME COLUMN words TO message;

-- These two are made anew with their keys first. SQLite 3.40's `integrity_check` takes any other order for damage.
CREATE TABLE search_terms (term TEXT NOT NULL, event INTEGER NOT NULL, PRIMARY KEY (term, event)) WITHOUT ROWID;
-- Format 1 left an address behind if its event was pruned or erased after the reference keys had changed.
INSERT INTO search_terms SELECT term, event FROM mentions WHERE term NOT LIKE '%@%' OR event IN (SELECT event FROM bodies);
DROP TABLE mentions;
CREATE TABLE accepted_events (
    topic TEXT NOT NULL,
    destination TEXT NOT NULL,
    event INTEGER NOT NULL,
    rank INTEGER NOT NULL,
    link BLOB NOT NULL,
    PRIMARY KEY (topic, destination)
) WITHOUT ROWID;
INSERT INTO accepted_events SELECT topic, destination, event, rank, link FROM marks;
DROP TABLE marks;

-- When a server last had the source. A backup sets it to 0, so that a server knows it for one.
ALTER TABLE sources ADD COLUMN seen_at INTEGER;
ALTER TABLE sources ADD COLUMN is_retired INTEGER NOT NULL DEFAULT 0;
-- After a restore or a long stop, the time that a sync must reach before the app is told any state.
ALTER TABLE sync_jobs ADD COLUMN catch_up_to INTEGER;
CREATE INDEX sync_jobs_catching_up ON sync_jobs (source) WHERE catch_up_to IS NOT NULL;

-- When a waiting delivery first failed, or first did after a person's retry. `retry.for` counts from here.
ALTER TABLE deliveries ADD COLUMN failing_since INTEGER;
UPDATE deliveries SET failing_since = coalesce(
    (SELECT min(started_at) FROM failed_attempts WHERE delivery = id AND started_at >= owed_at), tried_at)
WHERE state = 'waiting' AND tried_at IS NOT NULL;
CREATE INDEX deliveries_failing ON deliveries (destination, failing_since) WHERE failing_since IS NOT NULL;

-- When the lane was last settled, if it is idle and all that it has left is backing off.
ALTER TABLE lanes ADD COLUMN failed_at INTEGER;
UPDATE lanes SET failed_at = 0
WHERE lease_token IS NULL AND (destination, lane) IN (SELECT destination, lane FROM deliveries WHERE failing_since IS NOT NULL);
CREATE INDEX lanes_failing ON lanes (destination, failed_at) WHERE failed_at IS NOT NULL;

-- Events that were stored for the ledger alone and are now owed to the app after all, with the bytes to send.
CREATE TABLE promotions (event INTEGER PRIMARY KEY, body BLOB NOT NULL);

-- Short digests of the settings of the app that owns this database, by which another app's are refused.
CREATE TABLE fingerprints (kind TEXT NOT NULL, digest BLOB NOT NULL, PRIMARY KEY (kind, digest)) WITHOUT ROWID;

-- Each set of signing secrets that running instances have for a source, as their digests end to end.
CREATE TABLE running_secrets (
    source TEXT NOT NULL,
    digests BLOB NOT NULL,
    since INTEGER NOT NULL,
    seen_at INTEGER NOT NULL,
    PRIMARY KEY (source, digests)
) WITHOUT ROWID;

-- The newest `created` among the source's events whose rows have been deleted.
ALTER TABLE sources ADD COLUMN forgotten_until INTEGER NOT NULL DEFAULT 0;

-- What Stripe's API answered, kept as long as events' bodies are. `owner` is its payment, or else its customer.
CREATE TABLE stripe_replies (
    seq INTEGER PRIMARY KEY,
    received_at INTEGER NOT NULL,
    second INTEGER NOT NULL,
    source TEXT NOT NULL,
    account TEXT NOT NULL,
    question TEXT NOT NULL,
    object TEXT NOT NULL,
    owner TEXT,
    body BLOB NOT NULL
);
CREATE INDEX stripe_replies_by_object ON stripe_replies (object);
CREATE INDEX stripe_replies_by_owner ON stripe_replies (owner) WHERE owner IS NOT NULL;

-- Events that were forwarded, and that only a ledger of at least this version can take in.
CREATE TABLE deferred_events (event INTEGER PRIMARY KEY, version INTEGER NOT NULL);

-- The rules and the ledger version that each serving instance has.
CREATE TABLE instance_rules (
    instance INTEGER PRIMARY KEY,
    version INTEGER NOT NULL,
    generation INTEGER NOT NULL,
    seen_at INTEGER NOT NULL,
    has_stopped INTEGER NOT NULL,
    rules TEXT NOT NULL
);

-- One row: the rules in force, and how the latest rebuild stands. See `State`.
CREATE TABLE ledger_state (
    version INTEGER PRIMARY KEY,
    stage INTEGER NOT NULL,
    last_seq INTEGER NOT NULL,
    rereads INTEGER NOT NULL,
    done INTEGER NOT NULL,
    total INTEGER NOT NULL,
    facts INTEGER NOT NULL,
    skipped INTEGER NOT NULL,
    rules TEXT NOT NULL,
    -- What the plans gave before their edits, with the dates.
    credit_rates TEXT NOT NULL
);

-- An allowance's parent is its user.
CREATE INDEX ledger_allowances ON ledger (parent, seq) WHERE kind = 'allowance' AND parent IS NOT NULL;

-- One row for each destination that keeps tables in an app's database.
CREATE TABLE table_writers (
    destination TEXT PRIMARY KEY,
    -- The revisions of the last batch that was begun, and of the last that is known to be written.
    claimed INTEGER NOT NULL DEFAULT 0,
    written INTEGER NOT NULL DEFAULT 0,
    leased_until INTEGER NOT NULL DEFAULT 0,
    -- How far a fill has come, while one is under way. See `FillCursor`.
    fill TEXT
);

-- The ledger rows whose views those destinations are yet to write. Only one that was refused has a time or an error.
CREATE TABLE table_changes (
    seq INTEGER PRIMARY KEY,
    owed_at INTEGER NOT NULL,
    due_at INTEGER NOT NULL DEFAULT 0,
    failing_since INTEGER,
    destination TEXT NOT NULL,
    source TEXT NOT NULL,
    account TEXT NOT NULL,
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    error TEXT
);
CREATE INDEX table_changes_due ON table_changes (destination, due_at, seq) WHERE due_at IS NOT NULL;
CREATE INDEX table_changes_failing ON table_changes (destination, failing_since) WHERE failing_since IS NOT NULL;

-- At most one row: rules whose plans are not in force yet. See `PlanEdit`.
CREATE TABLE plan_edit (id INTEGER PRIMARY KEY, last_seq INTEGER NOT NULL, loser TEXT, rules TEXT NOT NULL);

-- Events of a shared account that aren't known to be ours, under the ledger row that says whose they are. See `Reason`.
CREATE TABLE withheld_events (
    event INTEGER PRIMARY KEY,
    withheld_at INTEGER NOT NULL,
    reason SMALLINT NOT NULL,
    id TEXT NOT NULL,
    kind TEXT NOT NULL,
    source TEXT NOT NULL,
    account TEXT NOT NULL
);
CREATE INDEX withheld_events_by_row ON withheld_events (id);

-- The dashboard's sessions that were signed out of, until they would have expired.
CREATE TABLE ended_sessions (id TEXT PRIMARY KEY, expires_at INTEGER NOT NULL) WITHOUT ROWID;

-- Short digests of the ids and e-mail addresses in a body, a reply or a ledger row that no other index leads from. See
-- `ItemKey`. The digest is no part of the key, so that no planner walks the key to find one.
CREATE TABLE erasure_index (
    item INTEGER NOT NULL,
    number INT NOT NULL,
    digest INT NOT NULL,
    PRIMARY KEY (item, number)
) WITHOUT ROWID;
CREATE INDEX erasure_index_by_digest ON erasure_index (digest);

-- How far that index has come in each `Place`, and the items that have changed since it passed them.
CREATE TABLE erasure_cursors (place INTEGER PRIMARY KEY, seq INTEGER NOT NULL);
CREATE TABLE erasure_queue (seq INTEGER PRIMARY KEY, items BLOB NOT NULL);
