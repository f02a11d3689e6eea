//! PostgreSQL 14 or later. An image is the whole row as text, with its columns' names, so no DDL can make a trigger fail.

use ferrule_lib_capture_odbc::{
    ColumnDefinition, Dialect, DialectInfo, TableDefinition, TypeOptions, Values, for_each_row, quoted,
};
use ferrule_lib_capture_relational::Kind;
use ferrule_lib_capture_relational::temporal::Temporal;
use ferrule_lib_events::logical;
use ferrule_lib_sql::{PostgresQuoting, Quoting};
use ferrule_sdk::odbc::{self, Datum as Sql, Form, Session};
use ferrule_sdk::prelude::*;

use super::interface::{Generation, PartitionWatch, ROWS_ADDED, ROWS_LOST, Trigger, TriggerDialect, TriggerSql};
use super::names::{IMAGES_PREFIX, Names, PARTITION, QUEUE, SEQUENCE};

/// These fix how values are written as text, in the connector's sessions and in the triggers alike.
const OUTPUT_SETTINGS: [&str; 5] = [
    "SET DateStyle = 'ISO'",
    "SET TimeZone = 'UTC'",
    "SET IntervalStyle = 'iso_8601'",
    "SET extra_float_digits = 3",
    "SET bytea_output = 'hex'",
];

const INFO: DialectInfo = DialectInfo {
    connector: "postgresql_trigger",
    driver: odbc::Dialect::Postgresql,
    default_port: 5432,
    needs_database: true,
    flagged_tls_mode: "verify-full",
    privileges: "to own the tables and to create a schema, or with trigger.ddl=print only SELECT",
    session_statements: &[
        OUTPUT_SETTINGS[0],
        OUTPUT_SETTINGS[1],
        OUTPUT_SETTINGS[2],
        OUTPUT_SETTINGS[3],
        OUTPUT_SETTINGS[4],
        // Writers queue behind a statement that waits for a lock, so such a statement gives up soon and is tried again.
        "SET lock_timeout = '3s'",
        "SET row_security = off",
    ],
    tables_query: "SELECT nspname, relname, reltuples::bigint, (relkind = 'r' AND relhassubclass)::int FROM pg_class c \
        JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p') AND NOT relispartition \
        AND left(nspname, 3) <> 'pg_' AND nspname <> 'information_schema'",
};

const SQL: TriggerSql = TriggerSql {
    default_schema: "ferrule",
    long_text_type: "text",
    utc_now: "(clock_timestamp() AT TIME ZONE 'UTC')",
    objects_query: "SELECT '' FROM pg_namespace WHERE nspname = ? UNION ALL \
        SELECT relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = ? AND relkind IN ('r', 'S') \
        UNION ALL SELECT proname::text FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace \
        WHERE nspname = ? AND right(proname, 10) = '_partition'",
    // Ours are enabled ALWAYS. One that is disabled and enabled again loses that, which shows that it was off for a while.
    triggers_query: "SELECT n.nspname, relname, tgname, proname, \
        (NOT EXISTS (SELECT FROM pg_trigger part WHERE part.tgfoid = t.tgfoid AND part.tgenabled <> 'A'))::int \
        FROM pg_trigger t JOIN pg_class c ON c.oid = tgrelid JOIN pg_namespace n ON n.oid = relnamespace \
        JOIN pg_proc p ON p.oid = tgfoid JOIN pg_namespace own ON own.oid = pronamespace WHERE own.nspname = ? AND tgparentid = 0",
    triggers_per_table: 2,
    schema_privilege: Some("USAGE"),
    deferred_keys_query: Some(
        "SELECT nspname, relname FROM pg_constraint JOIN pg_class c ON c.oid = conrelid \
         JOIN pg_namespace n ON n.oid = relnamespace WHERE contype = 'p' AND condeferrable AND NOT relispartition",
    ),
    partitions_query: Some(
        "SELECT nspname, relname, c.oid::bigint, part.relid::oid::bigint FROM pg_class c \
         JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN LATERAL (WITH RECURSIVE down (relid) AS (SELECT c.oid \
         UNION ALL SELECT inhrelid FROM pg_inherits JOIN down ON inhparent = relid) SELECT relid FROM down \
         JOIN pg_class leaf ON leaf.oid = relid WHERE leaf.relkind = 'r') part ON true \
         WHERE relkind = 'p' AND NOT relispartition",
    ),
};

pub struct Postgres;

impl Dialect for Postgres {
    fn info(&self) -> &'static DialectInfo {
        &INFO
    }

    fn default_tls_mode(&self, _: &Config) -> &'static str {
        "prefer"
    }

    /// A domain counts as its base type. A virtual column has no value in a trigger, so it gets a type that is refused.
    fn columns_query(&self, markers: &str) -> String {
        format!(
            "SELECT relname, attname, CASE WHEN attgenerated = 'v' THEN 'virtual' \
             WHEN b.typnamespace = 'pg_catalog'::regnamespace THEN b.typname ELSE 'other' END, \
             CASE WHEN b.typname = 'numeric' AND m >= 4 THEN (m - 4) >> 16 END, \
             CASE WHEN b.typname = 'numeric' AND m >= 4 THEN (((m - 4) & 2047) # 1024) - 1024 WHEN b.typcategory = 'D' THEN nullif(m, -1) END, \
             (NOT attnotnull)::int, (SELECT array_position(conkey, attnum) FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p') \
             FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace \
             JOIN pg_type t ON t.oid = atttypid JOIN pg_type b ON b.oid = coalesce(nullif(t.typbasetype, 0), t.oid), \
             greatest(atttypmod, t.typtypmod) m WHERE nspname = ? AND relname IN ({markers}) AND attnum > 0 AND NOT attisdropped \
             ORDER BY relname, attnum"
        )
    }

    fn kind(&self, column: &ColumnDefinition, _: TypeOptions) -> Option<Kind> {
        let digits = column.scale.unwrap_or(6) as u8;
        Some(match column.type_name.as_str() {
            "BOOL" => Kind::Boolean,
            "INT2" => Kind::Int16,
            "INT4" => Kind::Int32,
            "INT8" => Kind::Int64,
            "FLOAT4" => Kind::Float32,
            "FLOAT8" => Kind::Float64,
            "NUMERIC" => {
                column.scale.map_or(Kind::VariableDecimal, |scale| Kind::Decimal { precision: column.length, scale })
            }
            "BYTEA" => Kind::Bytes,
            "DATE" => Kind::Temporal(Temporal::Date),
            "TIME" => Kind::Temporal(Temporal::Time(digits)),
            "TIMESTAMP" => Kind::Temporal(Temporal::Local(digits)),
            "TIMESTAMPTZ" => Kind::Temporal(Temporal::Instant(digits)),
            "JSON" | "JSONB" => Kind::Json,
            "UUID" => Kind::Fixed(logical("data.Uuid", Schema::new(Type::String)).into()),
            "VIRTUAL" => return None,
            _ => Kind::Text,
        })
    }

    /// Unlike a cast, `format` writes a value as the text of a whole row has it.
    fn select(&self, _: &ColumnDefinition, name: &str, _: &Kind) -> (String, Form) {
        (format!("CASE WHEN num_nulls({name}) = 0 THEN format('%s', {name}) END"), Form::Text)
    }
}

impl TriggerDialect for Postgres {
    fn sql(&self) -> &'static TriggerSql {
        &SQL
    }

    fn next_id(&self, names: &Names) -> String {
        format!("nextval({})", self.literal(&names.sql(SEQUENCE)))
    }

    fn unwatched_partitions(
        &self,
        names: &Names,
        session: &mut Session,
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<PartitionWatch>> {
        // A partition that was attached after it got its trigger has been detached in between, with no row trigger.
        const UNWATCHED: &str = "SELECT rn.nspname, root.relname, n.nspname, c.relname FROM pg_class c \
            JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_class root ON root.oid = pg_partition_root(c.oid) \
            JOIN pg_namespace rn ON rn.oid = root.relnamespace WHERE c.relispartition AND c.relkind = 'r' \
            AND NOT EXISTS (SELECT FROM pg_trigger t JOIN pg_inherits i ON inhrelid = tgrelid WHERE tgrelid = c.oid \
            AND tgname = ? AND tgenabled = 'A' AND age(i.xmin) NOT BETWEEN 0 AND age(t.xmin) - 1)";
        let mut partitions = Vec::new();
        for_each_row(session, UNWATCHED, &[names.bare(PARTITION).as_str().into()], &[Form::Text; 4], |row| {
            let table = format!("{}.{}", row[0].text(), row[1].text());
            if is_wanted(&table) {
                let partition = format!("{}.{}", quoted(row[2].text()), quoted(row[3].text()));
                partitions.push(watch(names, table, &partition));
            }
            Ok(())
        })?;
        Ok(partitions)
    }

    fn create_sequence(&self, names: &Names) -> String {
        format!("CREATE SEQUENCE {} CACHE 1", names.sql(SEQUENCE))
    }

    fn create_queue(&self, names: &Names, columns: &str) -> Vec<String> {
        let queue = names.sql(QUEUE);
        vec![format!("CREATE TABLE {queue} {columns}"), format!(r#"CREATE INDEX ON {queue} ("page", "id")"#)]
    }

    fn create_generation(&self, names: &Names, Generation { number, table: definition }: &Generation) -> Vec<String> {
        let images = names.images(*number);
        let table = definition.sql_name();
        let sequence = self.literal(&names.sql(SEQUENCE));
        let image = |side, row| {
            format!(
                "INSERT INTO {images} SELECT change, {side}, json_agg(name)::text, {row}::text FROM json_object_keys(to_json({row})) name;"
            )
        };
        let body = format!(
            "DECLARE change bigint := nextval({sequence}); BEGIN\n\
             INSERT INTO {} VALUES (change, 0, {number}, translate(left(TG_OP, 1), 'IUDT', 'cudt'), {}, txid_current());\n\
             IF TG_OP IN ('UPDATE', 'DELETE') THEN {} END IF;\n\
             IF TG_OP IN ('UPDATE', 'INSERT') THEN {} END IF;\n\
             RETURN NULL; END",
            names.sql(QUEUE),
            SQL.utc_now,
            image(0, "OLD"),
            image(1, "NEW"),
        );
        let [rows, truncates] = ["rows", "truncates"].map(|event| quoted(&names.trigger(definition, event)));
        vec![
            format!(
                r#"CREATE TABLE {images} ("id" bigint, "side" smallint, "names" text, "row" text, PRIMARY KEY ("id", "side"))"#
            ),
            format!(
                "CREATE FUNCTION {images}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp\n{} AS {}",
                OUTPUT_SETTINGS.join(" "),
                self.literal(&body)
            ),
            format!("REVOKE ALL ON FUNCTION {images}() FROM PUBLIC"),
            format!(
                "CREATE OR REPLACE TRIGGER {rows} AFTER INSERT OR UPDATE OR DELETE ON {table} FOR EACH ROW EXECUTE FUNCTION {images}()"
            ),
            format!("CREATE OR REPLACE TRIGGER {truncates} AFTER TRUNCATE ON {table} EXECUTE FUNCTION {images}()"),
            // The triggers must also fire for changes that logical replication applies.
            format!("ALTER TABLE {table} ENABLE ALWAYS TRIGGER {rows}, ENABLE ALWAYS TRIGGER {truncates}"),
        ]
    }

    fn drop_trigger(&self, _: &Names, trigger: &Trigger) -> String {
        format!("DROP TRIGGER {} ON {}", quoted(&trigger.name), trigger.table.sql_name())
    }

    fn drop_generation(&self, names: &Names, number: i64) -> Vec<String> {
        vec![
            format!("DROP FUNCTION IF EXISTS {}()", names.images(number)),
            format!("DROP TABLE {}", names.images(number)),
        ]
    }

    /// A table that is rewritten after the view has begun would look empty in it, so the tables are locked.
    fn begin_view(&self, tables: &[&TableDefinition]) -> Vec<String> {
        let tables = Vec::from_iter(tables.iter().map(|table| table.sql_name())).join(", ");
        vec![
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ".into(),
            "SET idle_in_transaction_session_timeout = 0".into(),
            format!("LOCK TABLE {tables} IN ACCESS SHARE MODE"),
        ]
    }

    fn image_columns(&self, _: &[ColumnDefinition], _: TypeOptions) -> Vec<(String, Form)> {
        [r#""names""#, r#""row""#].map(|column| (column.into(), Form::Text)).into()
    }

    fn image(&self, _: &[ColumnDefinition], values: Values) -> Result<Vec<(String, Sql)>> {
        let names = serde_json::from_str::<Vec<String>>(values[0].text()).ok();
        match names.zip(parse_row(values[1].text())) {
            Some((names, fields)) if names.len() == fields.len() => Ok(names.into_iter().zip(fields).collect()),
            _ => Err(Error::fatal("an image of a row is damaged")),
        }
    }

    fn literal(&self, text: &str) -> String {
        PostgresQuoting.literal(text)
    }
}

/// What follows FROM, for the copy of its table's row trigger that a partition has while it is attached.
fn row_trigger(names: &Names, partition: &str) -> String {
    format!(
        "pg_trigger own JOIN pg_proc p ON p.oid = tgfoid WHERE tgrelid = {partition} AND tgparentid <> 0 \
         AND starts_with(proname::text, {})",
        Postgres.literal(&names.bare(IMAGES_PREFIX))
    )
}

/// A partition does not inherit its table's trigger for truncates, so it gets one of its own.
fn watch(names: &Names, table: String, partition: &str) -> PartitionWatch {
    let function = names.sql(PARTITION);
    let trigger = quoted(&names.bare(PARTITION));
    let body = format!(
        "BEGIN INSERT INTO {} SELECT {}, 0, substr(proname, {})::int, '{ROWS_LOST}', {}, txid_current() FROM {};\nRETURN NULL; END",
        names.sql(QUEUE),
        Postgres.next_id(names),
        names.bare(IMAGES_PREFIX).len() + 1,
        SQL.utc_now,
        row_trigger(names, "TG_RELID"),
    );
    let oid = format!("{}::regclass", Postgres.literal(partition));
    let attached = format!("(SELECT min(age(own.xmin)) FROM {})", row_trigger(names, &oid));
    PartitionWatch {
        table,
        shared_statements: vec![
            format!(
                "CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp\nAS {}",
                Postgres.literal(&body)
            ),
            format!("REVOKE ALL ON FUNCTION {function}() FROM PUBLIC"),
        ],
        statements: vec![
            format!("CREATE OR REPLACE TRIGGER {trigger} AFTER TRUNCATE ON {partition} EXECUTE FUNCTION {function}()"),
            format!("ALTER TABLE {partition} ENABLE ALWAYS TRIGGER {trigger}"),
        ],
        missed: [
            // A truncate gives a table a new file. Rows that are older than the row trigger came with the partition.
            (
                ROWS_LOST,
                format!(
                    "pg_relation_filenode({oid}) <> {oid}::oid AND NOT EXISTS (SELECT FROM {partition} WHERE age(xmin) > {attached})"
                ),
            ),
            (ROWS_ADDED, format!("EXISTS (SELECT FROM {partition} WHERE age(xmin) >= {attached})")),
        ],
    }
}

/// Parses the text of a row, such as `(1,,"a ""b""")`. A field with nothing in it is null.
fn parse_row(row: &str) -> Option<Vec<Sql>> {
    let mut letters = row.strip_prefix('(')?.strip_suffix(')')?.chars().peekable();
    let mut fields = Vec::new();
    let mut field = None::<String>;
    let mut is_quoted = false;
    while let Some(letter) = letters.next() {
        match letter {
            ',' if !is_quoted => fields.push(field.take()),
            '"' if is_quoted && letters.next_if_eq(&'"').is_some() => field.get_or_insert_default().push('"'),
            '"' => {
                // Quotes make a field a string, even if it stays empty.
                field.get_or_insert_default();
                is_quoted = !is_quoted;
            }
            '\\' => field.get_or_insert_default().push(letters.next()?),
            _ => field.get_or_insert_default().push(letter),
        }
    }
    fields.push(field);
    (!is_quoted).then(|| fields.into_iter().map(|field| field.map_or(Sql::Null, Sql::Text)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rows_text_gives_back_its_fields() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..2000 {
            let mut field = || {
                let letters =
                    (0..random.usize(..5)).map(|_| random.choice(Vec::from_iter("a,\"\\() é\n".chars())).unwrap());
                Some(String::from_iter(letters)).filter(|_| random.u8(..4) > 0)
            };
            let row = [field(), field(), field()];
            let spelled = row.clone().map(|field| match field {
                Some(text) if text.is_empty() || !text.chars().all(char::is_alphabetic) => {
                    format!("\"{}\"", text.replace('"', "\"\"").replace('\\', "\\\\"))
                }
                plain => plain.unwrap_or_default(),
            });
            let expected = row.map(|field| field.map_or(Sql::Null, Sql::Text));
            assert_eq!(parse_row(&format!("({})", spelled.join(","))), Some(expected.into()));
        }
        assert_eq!(["(\"a)", "(a", "(a\\)"].map(parse_row), [None, None, None]);
    }
}
