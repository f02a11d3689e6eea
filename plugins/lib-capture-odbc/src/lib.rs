//! What the connectors share that find changes by polling tables through ODBC.
//!
//! Each module uses only those before it: `database`, `settings`, `task`, `validation`.

mod database;
mod settings;
mod task;
mod validation;

pub use database::{
    ColumnDefinition, Dialect, DialectInfo, ListedTable, TableDefinition, TypeOptions, Values, all_rows, cell,
    date_time, describe_tables, first_rows, for_each_row, form, list_tables, quoted,
};
pub use settings::PollingSettings;
pub use task::{CapturedTable, Connection, Decoder, Scan, StoredPosition, TakenKeys, store_format, table_key};
pub use validation::validate;
