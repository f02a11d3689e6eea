INSERT INTO visits (id, region, note) VALUES (2, 'north', 'second'), (3, 'é😀', 'third'), (-7, NULL, 'fourth');
UPDATE visits SET note = 'changed', price = 2, zoned = '2020-06-01 23:30:00Z' WHERE id = 1;
UPDATE visits SET region = NULL WHERE id = 2;
UPDATE visits SET id = 4 WHERE id = 3;
DELETE FROM visits WHERE id = 1;
INSERT INTO outbox VALUES ('00000000-0000-0000-0000-000000000001', 'order', 'o1', 'made', '{"id": 1}');
INSERT INTO the_end VALUES (2);
