-- What the Db2 connector reads, in PostgreSQL: two catalogue views, Capture's control tables, and Capture itself.
-- bytea stands for VARCHAR(16) FOR BIT DATA, and compares as that does.

CREATE SCHEMA syscat;

CREATE VIEW syscat.tables AS
SELECT rpad(nspname, greatest(8, length(nspname))) AS tabschema, relname::text AS tabname, reltuples::bigint AS card, 'T' AS type
FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind = 'r' AND nspname NOT IN ('pg_catalog', 'information_schema', 'log');

CREATE VIEW syscat.columns AS
SELECT nspname::text AS tabschema, relname::text AS tabname, attname::text AS colname, attnum - 1 AS colno,
  CASE typname WHEN 'int2' THEN 'SMALLINT' WHEN 'int4' THEN 'INTEGER' WHEN 'int8' THEN 'BIGINT' WHEN 'float4' THEN 'REAL'
    WHEN 'float8' THEN 'DOUBLE' WHEN 'numeric' THEN CASE atttypmod WHEN -1 THEN 'DECFLOAT' ELSE 'DECIMAL' END
    WHEN 'bpchar' THEN 'CHARACTER' WHEN 'bytea' THEN 'VARCHAR' WHEN 'text' THEN 'CLOB' ELSE upper(typname) END AS typename,
  CASE WHEN atttypmod < 4 THEN greatest(attlen, 16) WHEN typname = 'numeric' THEN (atttypmod - 4) >> 16 ELSE atttypmod - 4 END AS length,
  CASE WHEN typname = 'numeric' AND atttypmod > 4 THEN (atttypmod - 4) & 65535 WHEN typname = 'timestamp' THEN 6 ELSE 0 END AS scale,
  CASE WHEN attnotnull THEN 'N' ELSE 'Y' END AS nulls,
  CASE WHEN typcategory = 'S' THEN 1208 ELSE 0 END AS codepage,
  (SELECT array_position(conkey, attnum) FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p') AS keyseq
FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_type t ON t.oid = atttypid
WHERE attnum > 0 AND NOT attisdropped;

CREATE SCHEMA asncdc;

CREATE TABLE asncdc.ibmsnap_register (
  source_owner varchar(128) NOT NULL, source_table varchar(128) NOT NULL, source_view_qual smallint NOT NULL DEFAULT 0,
  global_record char(1) NOT NULL DEFAULT 'N', cd_owner varchar(128), cd_table varchar(128),
  cd_old_synchpoint bytea, cd_new_synchpoint bytea, synchpoint bytea, synchtime timestamp,
  before_img_prefix varchar(4), chg_upd_to_del_ins char(1), state char(1) DEFAULT 'I', state_info char(8),
  PRIMARY KEY (source_owner, source_table, source_view_qual));
CREATE TABLE asncdc.ibmsnap_capparms (retention_limit int, prune_interval int, commit_interval int, autoprune char(1));
CREATE TABLE asncdc.ibmsnap_pruncntl (
  target_server char(18), apply_qual char(18), set_name char(18), source_owner varchar(128), source_table varchar(128));
CREATE TABLE asncdc.ibmsnap_prune_set (
  target_server char(18), apply_qual char(18), set_name char(18), synchtime timestamp, synchpoint bytea NOT NULL);
INSERT INTO asncdc.ibmsnap_register (source_owner, source_table, global_record) VALUES ('', '', 'Y');
INSERT INTO asncdc.ibmsnap_capparms VALUES (10080, 300, 1, 'Y');

-- Db2's log. Each change has a sequence number, and so has each commit.
CREATE SCHEMA log;
CREATE SEQUENCE log.lsn;
CREATE TABLE log.changes (intent bytea, unit xid8, source regclass, old text, new text);
CREATE TABLE log.commits (unit xid8 PRIMARY KEY, commit bytea);

-- The high bits show whether all sixteen bytes count, and whether they are compared without a sign.
CREATE FUNCTION log.next() RETURNS bytea RETURN '\x8000000000000001'::bytea || int8send(nextval('log.lsn') + 140737488355256);

CREATE FUNCTION log.change() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  INSERT INTO log.changes VALUES (log.next(), pg_current_xact_id(), TG_RELID, to_json(OLD), to_json(NEW));
  INSERT INTO log.commits VALUES (pg_current_xact_id()) ON CONFLICT DO NOTHING;
  RETURN NULL;
END $$;

-- The lock makes commits visible in the order of their numbers.
CREATE FUNCTION log.commit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  PERFORM pg_advisory_xact_lock(2);
  UPDATE log.commits SET commit = log.next() WHERE unit = NEW.unit;
  RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER commit AFTER INSERT ON log.commits INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION log.commit();

CREATE PROCEDURE asncdc.addtable(owner text, name text) LANGUAGE plpgsql AS $$
DECLARE cd text := format('cdc_%s_%s', owner, name);
BEGIN
  EXECUTE format('CREATE TABLE asncdc.%I AS SELECT ''''::bytea AS ibmsnap_commitseq, ''''::bytea AS ibmsnap_intentseq,
    ''I''::char(1) AS ibmsnap_operation, * FROM %I.%I WITH NO DATA', cd, owner, name);
  EXECUTE format('CREATE UNIQUE INDEX ON asncdc.%I (ibmsnap_commitseq, ibmsnap_intentseq)', cd);
  EXECUTE format('CREATE TRIGGER log AFTER INSERT OR UPDATE OR DELETE ON %I.%I FOR EACH ROW EXECUTE FUNCTION log.change()', owner, name);
  INSERT INTO asncdc.ibmsnap_register (source_owner, source_table, cd_owner, cd_table, cd_old_synchpoint, chg_upd_to_del_ins, state)
  VALUES (owner, name, 'asncdc', cd, log.next(), 'Y', 'A');
  INSERT INTO asncdc.ibmsnap_pruncntl VALUES ('KAFKA', 'KAFKAQUAL', 'SET001', owner, name);
END $$;

-- One commit interval of Capture. The halves of an update have numbers of their own, with nothing between them.
CREATE PROCEDURE asncdc.capture() LANGUAGE plpgsql AS $$
DECLARE own asncdc.ibmsnap_register; reached bytea; last bytea; began timestamp := clock_timestamp();
BEGIN
  PERFORM pg_advisory_xact_lock(2);
  reached := coalesce((SELECT max(commit) FROM log.commits), (SELECT synchpoint FROM asncdc.ibmsnap_register WHERE global_record = 'Y'));
  FOR own IN SELECT * FROM asncdc.ibmsnap_register WHERE state = 'A' LOOP
    EXECUTE format($sql$
      WITH written AS (
        INSERT INTO asncdc.%1$I
        SELECT (jsonb_populate_record(NULL::asncdc.%1$I, image::jsonb || jsonb_build_object(
          'ibmsnap_commitseq', commit, 'ibmsnap_intentseq', substr(intent, 1, 8) || substr(intent, 10) || half, 'ibmsnap_operation', operation)
          || coalesce((SELECT jsonb_object_agg($3 || key, value) FROM jsonb_each(old::jsonb) WHERE $3 IS NOT NULL), '{}'))).*
        FROM log.changes JOIN log.commits USING (unit), LATERAL (VALUES
          ('\x00'::bytea, 'D', CASE WHEN $2 OR new IS NULL THEN old END),
          ('\x01', CASE WHEN $2 OR old IS NULL THEN 'I' ELSE 'U' END, new)) halves (half, operation, image)
        WHERE source = $1 AND image IS NOT NULL RETURNING ibmsnap_commitseq)
      SELECT max(ibmsnap_commitseq) FROM written$sql$, own.cd_table)
    INTO last USING format('%I.%I', own.source_owner, own.source_table)::regclass, own.chg_upd_to_del_ins = 'Y', own.before_img_prefix;
    UPDATE asncdc.ibmsnap_register SET cd_new_synchpoint = last WHERE cd_table = own.cd_table AND last IS NOT NULL;
  END LOOP;
  DELETE FROM log.changes;
  DELETE FROM log.commits;
  UPDATE asncdc.ibmsnap_register SET synchtime = began,
    synchpoint = greatest(reached, (SELECT max(cd_old_synchpoint) FROM asncdc.ibmsnap_register)) WHERE global_record = 'Y';
END $$;
