CREATE TABLE visits (id int PRIMARY KEY, region text, note text DEFAULT 'none', price numeric(5, 2), zoned timestamptz, clock timetz, local timestamp(3), fine timestamp, raw bytea);
ALTER TABLE visits REPLICA IDENTITY FULL;
CREATE TABLE outbox (id uuid PRIMARY KEY, aggregatetype text NOT NULL, aggregateid text, type text, payload bytea);
CREATE TABLE the_end (id int PRIMARY KEY);
INSERT INTO visits VALUES (1, 'south', 'first', 1.5, '2001-02-03 04:05:06.789+02', '04:05:06+02', '2001-02-03 04:05:06.789', '2001-07-03 04:05:06.789012', 'a');
INSERT INTO the_end VALUES (1);
