//! All of the connector's statements and types, for Db2 on Linux, UNIX and Windows.

use ferrule_lib_capture_odbc::{ColumnDefinition, Dialect, DialectInfo, TypeOptions};
use ferrule_lib_capture_relational::Kind;
use ferrule_lib_capture_relational::temporal::Temporal;
use ferrule_lib_events::logical;
use ferrule_sdk::odbc::{self, Form};
use ferrule_sdk::prelude::*;

const INFO: DialectInfo = DialectInfo {
    connector: "db2",
    driver: odbc::Dialect::Db2,
    default_port: 50_000,
    needs_database: true,
    flagged_tls_mode: "verify-ca",
    privileges: "SELECT on the tables, their change tables and Capture's control tables",
    session_statements: &[],
    tables_query: "SELECT RTRIM(TABSCHEMA), TABNAME, CARD, 0 FROM SYSCAT.TABLES WHERE TYPE = 'T' AND TABSCHEMA NOT LIKE 'SYS%'",
};
/// The forms of the columns with which a query for changes begins: the commit, the intent and the operation.
pub const CHANGE_HEADER: [Form; 3] = [Form::Bytes, Form::Bytes, Form::Text];

pub struct Db2;

impl Dialect for Db2 {
    fn info(&self) -> &'static DialectInfo {
        &INFO
    }

    /// A code page of 0 means FOR BIT DATA.
    fn columns_query(&self, markers: &str) -> String {
        format!(
            "SELECT TABNAME, COLNAME, CASE WHEN CODEPAGE = 0 AND TYPENAME IN ('CHARACTER', 'VARCHAR', 'LONG VARCHAR') \
             THEN 'VARBINARY' ELSE TYPENAME END, LENGTH, SCALE, CASE WHEN NULLS = 'Y' THEN 1 ELSE 0 END, KEYSEQ \
             FROM SYSCAT.COLUMNS WHERE TABSCHEMA = ? AND TABNAME IN ({markers}) ORDER BY TABNAME, COLNO"
        )
    }

    fn kind(&self, column: &ColumnDefinition, options: TypeOptions) -> Option<Kind> {
        let scale = column.scale.unwrap_or(0);
        Some(match column.type_name.as_str() {
            "BOOLEAN" => Kind::Boolean,
            "SMALLINT" => Kind::Int16,
            "INTEGER" => Kind::Int32,
            "BIGINT" => Kind::Int64,
            "REAL" => Kind::Float32,
            "DOUBLE" => Kind::Float64,
            "DECIMAL" => Kind::Decimal { precision: column.length, scale },
            "DECFLOAT" => Kind::VariableDecimal,
            "CHARACTER" | "VARCHAR" | "LONG VARCHAR" | "CLOB" | "GRAPHIC" | "VARGRAPHIC" | "LONG VARGRAPHIC"
            | "DBCLOB" => Kind::Text,
            "BINARY" | "VARBINARY" | "BLOB" => Kind::Bytes,
            "DATE" => Kind::Temporal(Temporal::Date),
            "TIME" => Kind::Temporal(Temporal::Time(0)),
            // No count in 64 bits holds picoseconds.
            "TIMESTAMP" if scale > 9 && options.adapts_times && options.is_strict => Kind::Text,
            "TIMESTAMP" => Kind::Temporal(Temporal::Local(scale.min(9) as u8)),
            "XML" => Kind::Fixed(logical("data.Xml", Schema::new(Type::String)).into()),
            _ => return None,
        })
    }
}

/// Whether the column is a LOB or XML, for which a change table holds only a flag.
pub fn is_large(column: &ColumnDefinition) -> bool {
    ["CLOB", "DBCLOB", "BLOB", "XML"].contains(&column.type_name.as_str())
}

pub fn register(control: &str) -> String {
    format!(
        "SELECT RTRIM(SOURCE_OWNER), RTRIM(SOURCE_TABLE), RTRIM(CD_OWNER), RTRIM(CD_TABLE), CD_OLD_SYNCHPOINT, CD_NEW_SYNCHPOINT, \
         SYNCHPOINT, SYNCHTIME, CHG_UPD_TO_DEL_INS, RTRIM(BEFORE_IMG_PREFIX), STATE, CURRENT_TIMESTAMP \
         FROM {control}.IBMSNAP_REGISTER WHERE SOURCE_VIEW_QUAL = 0"
    )
}

pub fn retention_minutes(control: &str) -> String {
    format!("SELECT RETENTION_LIMIT FROM {control}.IBMSNAP_CAPPARMS")
}

/// How far each of a table's registered consumers has come.
pub fn consumers(control: &str) -> String {
    format!(
        "SELECT RTRIM(C.SOURCE_OWNER), RTRIM(C.SOURCE_TABLE), S.SYNCHPOINT FROM {control}.IBMSNAP_PRUNCNTL C \
         JOIN {control}.IBMSNAP_PRUNE_SET S ON S.TARGET_SERVER = C.TARGET_SERVER AND S.APPLY_QUAL = C.APPLY_QUAL \
         AND S.SET_NAME = C.SET_NAME"
    )
}

pub fn oldest_commit(change_table: &str) -> String {
    format!("SELECT IBMSNAP_COMMITSEQ FROM {change_table} ORDER BY IBMSNAP_COMMITSEQ FETCH FIRST 1 ROWS ONLY")
}

/// The start of a query for rows of a change table.
pub fn select_changes(change_table: &str, columns: &[String]) -> String {
    let columns: String = columns.iter().map(|column| format!(", {column}")).collect();
    format!("SELECT IBMSNAP_COMMITSEQ, IBMSNAP_INTENTSEQ, IBMSNAP_OPERATION{columns} FROM {change_table}")
}

/// The newest change up to a position. It takes the commit twice, and then the intent.
pub fn newest_change(select: &str) -> String {
    format!(
        "{select} WHERE IBMSNAP_COMMITSEQ <= ? AND (IBMSNAP_COMMITSEQ < ? OR IBMSNAP_INTENTSEQ <= ?) \
         ORDER BY IBMSNAP_COMMITSEQ DESC, IBMSNAP_INTENTSEQ DESC FETCH FIRST 1 ROWS ONLY"
    )
}

/// The changes of one commit after an intent. They have their own query, so that each page is one scan of the index.
pub fn rest_of_commit(select: &str, rows: usize) -> String {
    page(select, "IBMSNAP_COMMITSEQ = ? AND IBMSNAP_INTENTSEQ > ?", rows)
}

/// The changes after one commit, up to another.
pub fn later_commits(select: &str, rows: usize) -> String {
    page(select, "IBMSNAP_COMMITSEQ > ? AND IBMSNAP_COMMITSEQ <= ?", rows)
}

fn page(select: &str, condition: &str, rows: usize) -> String {
    format!("{select} WHERE {condition} ORDER BY IBMSNAP_COMMITSEQ, IBMSNAP_INTENTSEQ FETCH FIRST {rows} ROWS ONLY")
}
