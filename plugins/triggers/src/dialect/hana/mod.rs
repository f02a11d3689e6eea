//! SAP HANA, as its SQL reference describes it. An image has a typed column for each column that is read.

mod types;

use ferrule_lib_capture_odbc::{ColumnDefinition, Dialect, DialectInfo, TableDefinition, TypeOptions, Values, quoted};
use ferrule_lib_capture_relational::{Cell, CellError, Kind};
use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_sql::{Quoting, StandardQuoting};
use ferrule_sdk::odbc::{self, Datum as Sql, Form};
use ferrule_sdk::prelude::*;

use super::interface::{Generation, Trigger, TriggerDialect, TriggerSql};
use super::names::{Names, QUEUE, SEQUENCE};

const INFO: DialectInfo = DialectInfo {
    connector: "hana",
    driver: odbc::Dialect::Hana,
    default_port: 30_015,
    needs_database: false,
    flagged_tls_mode: "verify-full",
    privileges: "SELECT and TRIGGER on the tables and to own trigger.schema, or with trigger.ddl=print SELECT and CATALOG READ",
    // Writers queue behind a statement that waits for a lock, so such a statement gives up soon and is tried again.
    session_statements: &["SET TRANSACTION LOCK WAIT TIMEOUT 3000"],
    tables_query: "SELECT SCHEMA_NAME, TABLE_NAME, 0, 0 FROM SYS.TABLES WHERE IS_SYSTEM_TABLE = 'FALSE' AND IS_TEMPORARY = 'FALSE' \
        AND IS_USER_DEFINED_TYPE = 'FALSE' AND TABLE_TYPE IN ('ROW', 'COLUMN') AND SCHEMA_NAME <> 'SYS' AND LEFT(SCHEMA_NAME, 4) <> '_SYS'",
};

const SQL: TriggerSql = TriggerSql {
    default_schema: "FERRULE",
    long_text_type: "NCLOB",
    utc_now: "CURRENT_UTCTIMESTAMP",
    objects_query: "SELECT '' FROM SYS.SCHEMAS WHERE SCHEMA_NAME = ? UNION ALL \
        SELECT OBJECT_NAME FROM SYS.OBJECTS WHERE SCHEMA_NAME = ? AND OBJECT_TYPE IN ('TABLE', 'SEQUENCE')",
    triggers_query: "SELECT SUBJECT_TABLE_SCHEMA, SUBJECT_TABLE_NAME, TRIGGER_NAME, DEFINITION, \
        CASE WHEN IS_VALID = 'TRUE' AND IS_ENABLED = 'TRUE' THEN 1 ELSE 0 END FROM SYS.TRIGGERS WHERE SCHEMA_NAME = ?",
    triggers_per_table: 3,
    schema_privilege: None,
    deferred_keys_query: None,
    partitions_query: None,
};

pub struct Hana;

impl Dialect for Hana {
    fn info(&self) -> &'static DialectInfo {
        &INFO
    }

    /// HANA Cloud listens on port 443, and only with TLS.
    fn default_tls_mode(&self, config: &Config) -> &'static str {
        if config.is("database.port", "443") { "verify-full" } else { "disable" }
    }

    /// Only the view for ODBC names the type of an array's items.
    fn columns_query(&self, markers: &str) -> String {
        format!(
            "SELECT C.TABLE_NAME, C.COLUMN_NAME, COALESCE(A.DATA_TYPE_NAME, C.DATA_TYPE_NAME), C.LENGTH, C.SCALE, \
             CASE C.IS_NULLABLE WHEN 'TRUE' THEN 1 ELSE 0 END, \
             K.POSITION FROM SYS.TABLE_COLUMNS C LEFT JOIN SYS.CONSTRAINTS K ON K.SCHEMA_NAME = C.SCHEMA_NAME \
             AND K.TABLE_NAME = C.TABLE_NAME AND K.COLUMN_NAME = C.COLUMN_NAME AND K.IS_PRIMARY_KEY = 'TRUE' \
             LEFT JOIN SYS.TABLE_COLUMNS_ODBC A ON A.SCHEMA_NAME = C.SCHEMA_NAME AND A.TABLE_NAME = C.TABLE_NAME \
             AND A.COLUMN_NAME = C.COLUMN_NAME AND A.DATA_TYPE_NAME LIKE '% ARRAY' \
             WHERE C.SCHEMA_NAME = ? AND C.TABLE_NAME IN ({markers}) ORDER BY C.TABLE_NAME, C.POSITION"
        )
    }

    fn kind(&self, column: &ColumnDefinition, options: TypeOptions) -> Option<Kind> {
        types::kind(column, options)
    }

    fn select(&self, column: &ColumnDefinition, name: &str, kind: &Kind) -> (String, Form) {
        types::select(column, &types::image_value(column, name), kind)
    }

    fn cell<'a>(&self, kind: &Kind, value: &'a Sql) -> Result<Cell<'a>, CellError> {
        types::cell(kind, value)
    }
}

impl TriggerDialect for Hana {
    fn sql(&self) -> &'static TriggerSql {
        &SQL
    }

    fn user_name(&self, login: &str) -> String {
        login.to_uppercase()
    }

    fn next_id(&self, names: &Names) -> String {
        format!("{}.NEXTVAL", names.sql(SEQUENCE))
    }

    /// An identity column would start again from what is left in the queue.
    fn create_sequence(&self, names: &Names) -> String {
        format!("CREATE SEQUENCE {} START WITH 1 NO CYCLE NO CACHE", names.sql(SEQUENCE))
    }

    fn create_queue(&self, names: &Names, columns: &str) -> Vec<String> {
        vec![format!("CREATE COLUMN TABLE {} {columns}", names.sql(QUEUE))]
    }

    fn create_generation(&self, names: &Names, generation: &Generation) -> Vec<String> {
        let images = names.images(generation.number);
        let columns = generation.table.columns.iter().enumerate();
        let columns: String =
            columns.map(|(at, column)| format!(r#", "c{at}" {}"#, types::image_type(column))).collect();
        let old_image = insert_image(&images, &generation.table, 0, "o");
        let new_image = insert_image(&images, &generation.table, 1, "n");
        let trigger = |event: &str, op: &str, rows: &str, insert_images: &str| {
            format!(
                "CREATE OR REPLACE TRIGGER {} AFTER {event} ON {} REFERENCING {rows} FOR EACH ROW\n\
                 BEGIN\nDECLARE change_id BIGINT;\nSELECT {} INTO change_id FROM SYS.DUMMY;\n{insert_images}\
                 INSERT INTO {} VALUES (:change_id, 0, {}, '{op}', {}, CURRENT_UPDATE_TRANSACTION());\nEND",
                names.qualified(&names.trigger(&generation.table, op)),
                generation.table.sql_name(),
                self.next_id(names),
                names.sql(QUEUE),
                generation.number,
                SQL.utc_now,
            )
        };
        vec![
            format!(
                r#"CREATE COLUMN TABLE {images} ("id" BIGINT, "side" TINYINT{columns}, PRIMARY KEY ("id", "side"))"#
            ),
            trigger("INSERT", "c", "NEW ROW n", &new_image),
            trigger("UPDATE", "u", "OLD ROW o, NEW ROW n", &format!("{old_image}{new_image}")),
            trigger("DELETE", "d", "OLD ROW o", &old_image),
        ]
    }

    fn drop_trigger(&self, names: &Names, trigger: &Trigger) -> String {
        format!("DROP TRIGGER {}", names.qualified(&trigger.name))
    }

    fn drop_generation(&self, names: &Names, number: i64) -> Vec<String> {
        vec![format!("DROP TABLE {}", names.images(number))]
    }

    fn begin_view(&self, _: &[&TableDefinition]) -> Vec<String> {
        vec!["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ".into()]
    }

    fn image_columns(&self, columns: &[ColumnDefinition], options: TypeOptions) -> Vec<(String, Form)> {
        let select = |(at, column)| {
            types::select(column, &format!(r#""c{at}""#), &self.kind(column, options).unwrap_or(Kind::Bytes))
        };
        columns.iter().enumerate().map(select).collect()
    }

    fn image(&self, columns: &[ColumnDefinition], values: Values) -> Result<Vec<(String, Sql)>> {
        Ok(columns.iter().map(|column| column.name.clone()).zip(values).collect())
    }

    fn literal(&self, text: &str) -> String {
        format!("N{}", StandardQuoting.literal(text))
    }
}

/// The statement by which a trigger copies the row that it knows as `row`.
fn insert_image(images: &str, table: &TableDefinition, side: u8, row: &str) -> String {
    let value = |column: &ColumnDefinition| types::image_value(column, &format!(":{row}.{}", quoted(&column.name)));
    let values: String = table.columns.iter().map(|column| format!(", {}", value(column))).collect();
    format!("INSERT INTO {images} VALUES (:change_id, {side}{values});\n")
}
