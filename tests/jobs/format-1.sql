-- A job store of format version 1, dumped. It must never be edited: every release must open it.
PRAGMA application_id = 1936616300;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE chunks (position INTEGER PRIMARY KEY, number INTEGER NOT NULL, output BLOB NOT NULL);
INSERT INTO "chunks" VALUES(1,2,X'226368756E6B22');
CREATE TABLE counts (
    pool TEXT PRIMARY KEY,
    queued INTEGER NOT NULL DEFAULT 0,
    low_priority INTEGER NOT NULL DEFAULT 0,
    running INTEGER NOT NULL DEFAULT 0,
    completed INTEGER NOT NULL DEFAULT 0,
    failed INTEGER NOT NULL DEFAULT 0,
    cancelled INTEGER NOT NULL DEFAULT 0,
    timed_out INTEGER NOT NULL DEFAULT 0,
    retried INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;
INSERT INTO "counts" VALUES('p',1,0,1,1,0,0,0,0);
CREATE TABLE inputs (number INTEGER PRIMARY KEY, s3_config BLOB, input BLOB NOT NULL);
INSERT INTO "inputs" VALUES(2,NULL,X'7B2261223A317D');
INSERT INTO "inputs" VALUES(3,NULL,X'7B2261223A317D');
CREATE TABLE jobs (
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
    webhook_tries INTEGER NOT NULL DEFAULT 0
);
INSERT INTO "jobs" VALUES(1,'done','p','COMPLETED',0,100.0,10.0,50.0,0.0,1.0,2.0,52.0,1,1,'w',0,NULL,NULL,NULL,NULL,0);
INSERT INTO "jobs" VALUES(2,'running','p','IN_PROGRESS',0,100.0,10.0,50.0,0.0,1.0,NULL,611.0,1,1,'w',7,NULL,NULL,NULL,NULL,0);
INSERT INTO "jobs" VALUES(3,'queued','p','IN_QUEUE',0,100.0,10.0,50.0,0.0,NULL,NULL,100.0,0,0,NULL,0,NULL,NULL,NULL,NULL,0);
CREATE TABLE results (number INTEGER PRIMARY KEY, error BLOB, output BLOB);
INSERT INTO "results" VALUES(1,NULL,X'31');
CREATE TABLE secrets (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "secrets" VALUES('pull/p','token');
CREATE INDEX queue ON jobs (pool, number) WHERE status = 'IN_QUEUE';
CREATE INDEX running ON jobs (pool) WHERE status = 'IN_PROGRESS';
CREATE INDEX by_expiry ON jobs (expires) WHERE webhook_due IS NULL;
CREATE INDEX notices ON jobs (webhook_due) WHERE webhook_due IS NOT NULL;
CREATE UNIQUE INDEX by_key ON jobs (pool, key) WHERE key IS NOT NULL;
CREATE INDEX chunks_of_job ON chunks (number);
CREATE TRIGGER count_change AFTER UPDATE OF status ON jobs BEGIN
    UPDATE counts SET
        queued = queued + (new.status = 'IN_QUEUE') - (old.status = 'IN_QUEUE'),
        low_priority = low_priority
            + new.low_priority * ((new.status = 'IN_QUEUE') - (old.status = 'IN_QUEUE')),
        running = running + (new.status = 'IN_PROGRESS') - (old.status = 'IN_PROGRESS'),
        completed = completed + (new.status = 'COMPLETED'),
        failed = failed + (new.status = 'FAILED'),
        cancelled = cancelled + (new.status = 'CANCELLED'),
        timed_out = timed_out + (new.status = 'TIMED_OUT'),
        retried = retried
            + (new.status = 'IN_QUEUE' AND (old.ended IS NOT NULL OR new.attempts = old.attempts))
    WHERE pool = new.pool;
END;
CREATE TRIGGER forget_attempt AFTER UPDATE OF status ON jobs WHEN new.status = 'IN_QUEUE' BEGIN
    DELETE FROM results WHERE number = new.number;
    DELETE FROM chunks WHERE number = new.number;
END;
CREATE TRIGGER forget_input AFTER UPDATE OF status ON jobs
WHEN new.status IN ('COMPLETED', 'CANCELLED') BEGIN
    DELETE FROM inputs WHERE number = new.number;
END;
CREATE TRIGGER forget_job AFTER DELETE ON jobs BEGIN
    DELETE FROM inputs WHERE number = old.number;
    DELETE FROM results WHERE number = old.number;
    DELETE FROM chunks WHERE number = old.number;
END;
COMMIT;
