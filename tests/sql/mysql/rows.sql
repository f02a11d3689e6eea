-- Changes to the rows, for the stream.
USE shop;
SET sql_mode = '', time_zone = '+00:00', timestamp = 1700000000;

CREATE TEMPORARY TABLE copy AS SELECT * FROM types;
UPDATE copy SET id = id + 10;
INSERT INTO types SELECT * FROM copy ORDER BY id;
UPDATE types SET name = 'changed' WHERE id = 2;
DELETE FROM types WHERE id = 12;
INSERT INTO defaults (id) VALUES (2);
INSERT INTO defaults (id, tiny, price, size, day) VALUES (3, NULL, NULL, NULL, NULL);

BEGIN;
INSERT INTO pairs VALUES (3, 'z', 'third'), (4, 'z', 'fourth');
INSERT INTO keyless VALUES (2);
UPDATE pairs SET a = 5 WHERE a = 1;
UPDATE pairs SET secret = 'new' WHERE a = 2;
DELETE FROM keyless WHERE n = 1;
DELETE FROM pairs WHERE a = 3;
COMMIT;
INSERT INTO ignored VALUES (1);
UPDATE `odd-name` SET `é_x` = 3;
TRUNCATE TABLE keyless;
