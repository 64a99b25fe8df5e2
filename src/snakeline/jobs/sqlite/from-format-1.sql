-- From format 1 to format 2. The jobs of format 1 have no owner.

ALTER TABLE jobs ADD COLUMN owner TEXT;
ALTER TABLE jobs ADD COLUMN tenant TEXT NOT NULL DEFAULT '';
ALTER TABLE jobs ADD COLUMN priority TEXT NOT NULL DEFAULT 'normal';
ALTER TABLE jobs ADD COLUMN webhook_host TEXT;
UPDATE jobs SET webhook_host = host_of(webhook) WHERE webhook IS NOT NULL;

DROP INDEX notices;
DROP INDEX by_key;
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
