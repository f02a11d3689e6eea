//! What capture by triggers needs of a database, beyond what every polling connector needs.

use ferrule_lib_capture_odbc::{ColumnDefinition, Dialect, TableDefinition, TypeOptions, Values};
use ferrule_sdk::odbc::{Datum as Sql, Form, Session};
use ferrule_sdk::prelude::*;

use super::names::Names;

/// The operation in the queue that says that rows may have gone with no trigger firing.
pub const ROWS_LOST: &str = "p";
/// The operation in the queue that says that rows may have come with no trigger firing.
pub const ROWS_ADDED: &str = "a";

/// The triggers and the table of images for one table, for as long as its columns stay the same.
#[derive(Clone, PartialEq, Eq)]
pub struct Generation {
    pub number: i64,
    /// It has only the columns that are read.
    pub table: TableDefinition,
}

/// One of the connector's triggers, as the catalogue has it.
#[derive(PartialEq, Eq)]
pub struct Trigger {
    /// It has no columns.
    pub table: TableDefinition,
    pub name: String,
    pub generation: i64,
    pub is_working: bool,
}

/// The statements that make the truncate of a single partition show in the queue.
pub struct PartitionWatch {
    /// The partition's table, as the include lists name it.
    pub table: String,
    /// These create the function that the triggers of all partitions call.
    pub shared_statements: Vec<String>,
    pub statements: Vec<String>,
    /// Each is an operation, and a condition which shows that it happened before the partition was watched.
    pub missed: [(&'static str, String); 2],
}

/// The parts of a dialect that are constant.
pub struct TriggerSql {
    pub default_schema: &'static str,
    pub long_text_type: &'static str,
    pub utc_now: &'static str,
    /// Takes the connector's schema for each marker. Gives an empty name if the schema exists, and its objects' names.
    pub objects_query: &'static str,
    /// Takes the connector's schema. Gives for each trigger its table's schema and name, its own name and definition,
    /// and 1 if it fires.
    pub triggers_query: &'static str,
    pub triggers_per_table: usize,
    /// What a user needs on a schema to reach its tables.
    pub schema_privilege: Option<&'static str>,
    /// Gives the schema and name of each table whose primary key may be checked only at the commit. Other tables' keys
    /// are checked for each row. With no query, every key is checked at the end of each statement.
    pub deferred_keys_query: Option<&'static str>,
    /// Gives the schema, name and id of each partitioned table, with the id of each of its partitions or a null.
    pub partitions_query: Option<&'static str>,
}

pub trait TriggerDialect: Dialect {
    fn sql(&self) -> &'static TriggerSql;

    fn literal(&self, text: &str) -> String;

    /// The name that the catalogue has for the user who logs in as `login`.
    fn user_name(&self, login: &str) -> String {
        login.into()
    }

    /// The sequence must hand out ids in the order of asking, across sessions, and never one twice.
    fn create_sequence(&self, names: &Names) -> String;

    /// An expression that takes the sequence's next id.
    fn next_id(&self, names: &Names) -> String;

    /// `columns` are in parentheses, and the first is the key.
    fn create_queue(&self, names: &Names, columns: &str) -> Vec<String>;

    /// The new triggers replace the table's earlier ones. The table of images starts with the columns `"id"` and
    /// `"side"`, which is 0 for the old row and 1 for the new.
    fn create_generation(&self, names: &Names, generation: &Generation) -> Vec<String>;

    fn drop_trigger(&self, names: &Names, trigger: &Trigger) -> String;

    fn drop_generation(&self, names: &Names, number: i64) -> Vec<String>;

    /// Finds the partitions of the wanted tables whose own truncates fire no trigger yet.
    fn unwatched_partitions(
        &self,
        _names: &Names,
        _session: &mut Session,
        _is_wanted: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<PartitionWatch>> {
        Ok(Vec::new())
    }

    /// The first statements of a transaction that sees one state of these tables throughout.
    fn begin_view(&self, tables: &[&TableDefinition]) -> Vec<String>;

    /// The expressions and forms that read an image, after its id and its side.
    fn image_columns(&self, columns: &[ColumnDefinition], options: TypeOptions) -> Vec<(String, Form)>;

    /// Turns what those have read into each column's name and value.
    fn image(&self, columns: &[ColumnDefinition], values: Values) -> Result<Vec<(String, Sql)>>;
}
