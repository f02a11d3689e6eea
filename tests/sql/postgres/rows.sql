CREATE TEMPORARY TABLE copies AS SELECT * FROM types;
UPDATE copies SET id = id + 10;
INSERT INTO types SELECT * FROM copies ORDER BY id;
UPDATE types SET short = 1 WHERE id = 11;
UPDATE types SET short = short WHERE id = 12;
UPDATE types SET id = 22 WHERE id = 12;
DELETE FROM types WHERE id = 11;
UPDATE shapes SET id = id;
UPDATE arrays SET id = id;
DELETE FROM arrays WHERE id = 1;
UPDATE defaults SET n = 1;
DELETE FROM defaults;
DELETE FROM required;
UPDATE toasted SET n = 2;
DELETE FROM toasted;
BEGIN;
INSERT INTO pairs VALUES (3, 'c', 'three'), (4, 'd', 'four');
UPDATE pairs SET a = 5 WHERE a = 3;
UPDATE indexed SET b = 2;
UPDATE indexed SET a = 2;
SELECT pg_logical_emit_message(true, 'inside', 'content');
DELETE FROM indexed;
COMMIT;
SELECT pg_logical_emit_message(false, 'outside', '\x00ff'::bytea);
COPY keyless FROM STDIN;
2
3
\.
UPDATE keyless SET n = 4 WHERE n = 1;
DELETE FROM keyless WHERE n = 2;
UPDATE "Odd one"."a-b" SET "x y" = 3;
UPDATE parts SET n = 2 WHERE id = 1;
UPDATE parts SET id = 12 WHERE id = 1;
TRUNCATE pairs, keyless;
ALTER TABLE pairs ADD extra int NOT NULL DEFAULT 3, DROP secret;
INSERT INTO pairs VALUES (6, 'f');
INSERT INTO the_end VALUES (2);
