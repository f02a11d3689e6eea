//! Asking a database about its tables, and reading the values that its driver gives.

mod catalogue;
mod cells;
mod definition;
mod dialect;
mod query;

pub use catalogue::{ListedTable, describe_tables, list_tables};
pub use cells::{cell, date_time, form};
pub use definition::{ColumnDefinition, TableDefinition};
pub use dialect::{Dialect, DialectInfo, TypeOptions};
pub use query::{Values, all_rows, first_rows, for_each_row, quoted};
