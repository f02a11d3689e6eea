INSERT INTO shard_1 VALUES (2, 'two', 'north', NULL);
INSERT INTO "shard-2" VALUES (2, NULL, 'south', 2);
UPDATE shard_1 SET note = NULL WHERE id = 2;
UPDATE shard_1 SET id = 3 WHERE id = 2;
DELETE FROM shard_1 WHERE id = 1;
TRUNCATE "shard-2";
INSERT INTO outbox (id, aggregatetype, aggregateid, type, payload, made, version)
SELECT ('00000000-0000-0000-0000-0000000001' || lpad(n::text, 2, '0'))::uuid, CASE WHEN n % 2 = 0 THEN 'order' ELSE 'user' END,
  nullif('k' || n, 'k2'), nullif('t' || n, 't3'), payload::jsonb, CASE WHEN n > 1 THEN '2002-02-02'::timestamp END, n % 3 + 1
FROM unnest(ARRAY[
  '{"a": 1, "b": 12345678901, "c": 1.5, "d": "x", "e": true, "f": null, "g": [], "h": [1, null], "i j": {"k": {"l": ["m"]}}}',
  '{"items": [{"a": 1, "b": null}, {"a": 2, "b": null}], "grid": [[1], [2]], "empty": {}}',
  '[{"a": 1}, null]', '{"mixed": [1, "a"]}', '{"mixed": [1, 1.5]}', '"text"', '7', '{}', NULL
]) WITH ORDINALITY AS given (payload, n);
UPDATE outbox SET version = 9 WHERE aggregateid = 'o1';
DELETE FROM outbox WHERE aggregateid = 'o1';
INSERT INTO the_end VALUES (2);
