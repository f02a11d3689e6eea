CREATE TABLE shard_1 (id int PRIMARY KEY, note text DEFAULT 'none', region text NOT NULL DEFAULT 'north', price numeric(5, 2));
CREATE TABLE "shard-2" (LIKE shard_1 INCLUDING ALL);
CREATE TABLE outbox (
  id uuid PRIMARY KEY DEFAULT '00000000-0000-0000-0000-000000000000', aggregatetype text NOT NULL, aggregateid text, type text DEFAULT 'made',
  payload jsonb, raw bytea DEFAULT NULL, made timestamp, version int, lane int
);
CREATE TABLE the_end (id int PRIMARY KEY);
INSERT INTO shard_1 VALUES (1, NULL, 'south', 1.5);
INSERT INTO outbox VALUES ('00000000-0000-0000-0000-000000000001', 'order', 'o1', 'made', '{"id": 1}', 'a', '2001-02-03 04:05:06.789', 1, 0);
INSERT INTO the_end VALUES (1);
