-- From format 2 to format 3. The jobs of format 2 name no model.

ALTER TABLE jobs ADD COLUMN model TEXT NOT NULL DEFAULT '';
ALTER TABLE jobs ADD COLUMN affinity TEXT NOT NULL DEFAULT '';
DROP INDEX queue;
