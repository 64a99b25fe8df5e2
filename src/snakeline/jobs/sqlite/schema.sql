-- Format version 4. Times are in seconds since the epoch, and JSON is in UTF-8 blobs.
-- An upgrade ends by running this file, which makes what the upgrade has dropped.

CREATE TABLE IF NOT EXISTS jobs (
    number INTEGER PRIMARY KEY,  -- The order of the queue.
    id TEXT NOT NULL UNIQUE,
    pool TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'IN_QUEUE',
    low_priority INTEGER NOT NULL,
    ttl REAL NOT NULL,
    timeout REAL NOT NULL,
    result_ttl REAL NOT NULL,
    submitted REAL NOT NULL,
    started REAL,
    ended REAL,
    expires REAL NOT NULL,  -- When it times out or, if it has ended, is deleted.
    attempts INTEGER NOT NULL DEFAULT 0,
    fence INTEGER NOT NULL DEFAULT 0,  -- Rises with each attempt, and never falls.
    worker TEXT,
    unread INTEGER NOT NULL DEFAULT 0,  -- The size of its chunks.
    key TEXT,
    digest BLOB,
    webhook TEXT,
    webhook_due REAL,
    webhook_tries INTEGER NOT NULL DEFAULT 0,
    owner TEXT,  -- A tenant, '' for the operator, or NULL if any valid key may have it by its id.
    tenant TEXT NOT NULL DEFAULT '',  -- With the priority, what its worker is told.
    priority TEXT NOT NULL DEFAULT 'normal',
    webhook_host TEXT,
    model TEXT NOT NULL DEFAULT '',
    affinity TEXT NOT NULL DEFAULT '',
    -- The rest is only for the line of a batch, whose row is deleted as it ends.
    batch TEXT NOT NULL DEFAULT '',
    route TEXT NOT NULL DEFAULT '',
    rank TEXT NOT NULL DEFAULT '',
    position INTEGER,
    custom_id BLOB
);
CREATE INDEX IF NOT EXISTS queue ON jobs (pool, route, ifnull(owner, ''), model, batch, rank, number)
WHERE status = 'IN_QUEUE';
CREATE INDEX IF NOT EXISTS queue_of_batch ON jobs (batch) WHERE status = 'IN_QUEUE' AND batch != '';
CREATE INDEX IF NOT EXISTS running ON jobs (pool) WHERE status = 'IN_PROGRESS';
CREATE INDEX IF NOT EXISTS by_expiry ON jobs (expires) WHERE webhook_due IS NULL;
CREATE INDEX IF NOT EXISTS notices ON jobs (webhook_host, webhook_due) WHERE webhook_due IS NOT NULL;
CREATE UNIQUE INDEX IF NOT EXISTS by_key ON jobs (pool, key, owner) WHERE key IS NOT NULL;

-- What may be large is kept apart, so that a change of status does not write it again.
CREATE TABLE IF NOT EXISTS inputs (number INTEGER PRIMARY KEY, s3_config BLOB, input BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS results (number INTEGER PRIMARY KEY, error BLOB, output BLOB);
CREATE TABLE IF NOT EXISTS chunks (position INTEGER PRIMARY KEY, number INTEGER NOT NULL, output BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS chunks_of_job ON chunks (number);

-- So that nothing has to count a million jobs. Whoever inserts jobs adds them here, both under
-- their owner and under '*', which stands for the whole pool.
CREATE TABLE IF NOT EXISTS counts (
    pool TEXT NOT NULL,
    owner TEXT NOT NULL,
    queued INTEGER NOT NULL DEFAULT 0,
    low_priority INTEGER NOT NULL DEFAULT 0,
    running INTEGER NOT NULL DEFAULT 0,
    completed INTEGER NOT NULL DEFAULT 0,
    failed INTEGER NOT NULL DEFAULT 0,
    cancelled INTEGER NOT NULL DEFAULT 0,
    timed_out INTEGER NOT NULL DEFAULT 0,
    retried INTEGER NOT NULL DEFAULT 0,
    lines INTEGER NOT NULL DEFAULT 0,  -- The part of `queued` that is in batches.
    PRIMARY KEY (owner, pool)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS secrets (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

CREATE TRIGGER IF NOT EXISTS count_change AFTER UPDATE OF status ON jobs BEGIN
    UPDATE counts SET
        queued = queued + (new.status = 'IN_QUEUE') - (old.status = 'IN_QUEUE'),
        low_priority = low_priority
            + new.low_priority * ((new.status = 'IN_QUEUE') - (old.status = 'IN_QUEUE')),
        lines = lines + (new.batch != '') * ((new.status = 'IN_QUEUE') - (old.status = 'IN_QUEUE')),
        running = running + (new.status = 'IN_PROGRESS') - (old.status = 'IN_PROGRESS'),
        completed = completed + (new.status = 'COMPLETED'),
        failed = failed + (new.status = 'FAILED'),
        cancelled = cancelled + (new.status = 'CANCELLED'),
        timed_out = timed_out + (new.status = 'TIMED_OUT'),
        retried = retried
            + (new.status = 'IN_QUEUE' AND (old.ended IS NOT NULL OR new.attempts = old.attempts))
    WHERE owner IN ('*', new.owner) AND pool = new.pool;
END;

CREATE TRIGGER IF NOT EXISTS forget_attempt AFTER UPDATE OF status ON jobs WHEN new.status = 'IN_QUEUE' BEGIN
    DELETE FROM results WHERE number = new.number;
    DELETE FROM chunks WHERE number = new.number;
END;

-- These cannot be retried.
CREATE TRIGGER IF NOT EXISTS forget_input AFTER UPDATE OF status ON jobs
WHEN new.status IN ('COMPLETED', 'CANCELLED') BEGIN
    DELETE FROM inputs WHERE number = new.number;
END;

CREATE TRIGGER IF NOT EXISTS forget_job AFTER DELETE ON jobs BEGIN
    DELETE FROM inputs WHERE number = old.number;
    DELETE FROM results WHERE number = old.number;
    DELETE FROM chunks WHERE number = old.number;
END;

-- The columns of files and batches are the fields that batches/records.py explains, in that order.
CREATE TABLE IF NOT EXISTS files (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    created REAL NOT NULL,
    expires REAL NOT NULL,
    purpose TEXT NOT NULL,
    filename TEXT NOT NULL,
    size INTEGER NOT NULL,
    positions INTEGER NOT NULL,
    charge INTEGER NOT NULL,
    readers INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS files_of_owner ON files (owner, id);
CREATE INDEX IF NOT EXISTS files_by_expiry ON files (expires) WHERE readers = 0;

-- A piece is a part of an upload, or the result of one line.
CREATE TABLE IF NOT EXISTS pieces (file TEXT NOT NULL, position INTEGER NOT NULL, data BLOB NOT NULL);
CREATE UNIQUE INDEX IF NOT EXISTS pieces_of_file ON pieces (file, position);

CREATE TABLE IF NOT EXISTS batches (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    tenant TEXT NOT NULL,
    priority TEXT NOT NULL,
    host TEXT NOT NULL,
    base TEXT NOT NULL,
    pool TEXT NOT NULL,
    input_file TEXT NOT NULL,
    endpoint TEXT NOT NULL,
    completion_window TEXT NOT NULL,
    metadata TEXT NOT NULL,
    output_ttl REAL NOT NULL,
    storage_limit INTEGER NOT NULL,
    charge INTEGER NOT NULL,
    created REAL NOT NULL,
    expires REAL NOT NULL,
    status TEXT NOT NULL,
    model TEXT NOT NULL,
    errors TEXT NOT NULL,
    total INTEGER NOT NULL,
    added INTEGER NOT NULL,
    completed INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    expired INTEGER NOT NULL,
    output_size INTEGER NOT NULL,
    error_size INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    started REAL NOT NULL,
    cancelled REAL NOT NULL,
    finalized REAL NOT NULL,
    ended REAL NOT NULL
);
CREATE INDEX IF NOT EXISTS batches_of_owner ON batches (owner, id);
CREATE INDEX IF NOT EXISTS batches_by_end ON batches (ended, id);

-- What each owner's files and batches count as.
CREATE TABLE IF NOT EXISTS storage (owner TEXT PRIMARY KEY, size INTEGER NOT NULL) WITHOUT ROWID;
