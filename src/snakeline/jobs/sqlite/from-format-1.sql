-- From format 1 to format 2. The jobs of format 1 have no owner.

ALTER TABLE jobs ADD COLUMN owner TEXT;
ALTER TABLE jobs ADD COLUMN tenant TEXT NOT NULL DEFAULT '';
ALTER TABLE jobs ADD COLUMN priority TEXT NOT NULL DEFAULT 'normal';
ALTER TABLE jobs ADD COLUMN webhook_host TEXT;
UPDATE jobs SET webhook_host = host_of(webhook) WHERE webhook IS NOT NULL;

DROP INDEX notices;
CREATE INDEX notices ON jobs (webhook_host, webhook_due) WHERE webhook_due IS NOT NULL;
DROP INDEX by_key;
CREATE UNIQUE INDEX by_key ON jobs (pool, key, owner) WHERE key IS NOT NULL;
CREATE INDEX queue_of_owner ON jobs (pool, owner, number)
WHERE status = 'IN_QUEUE' AND owner IS NOT NULL;

DROP TRIGGER count_change;
ALTER TABLE counts RENAME TO counts_1;
CREATE TABLE counts (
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
    PRIMARY KEY (owner, pool)
) WITHOUT ROWID;
INSERT INTO counts
SELECT pool, '*', queued, low_priority, running, completed, failed, cancelled, timed_out, retried
FROM counts_1;
DROP TABLE counts_1;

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
    WHERE owner IN ('*', new.owner) AND pool = new.pool;
END;

PRAGMA user_version = 2;
