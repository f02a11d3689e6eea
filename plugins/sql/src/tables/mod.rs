//! Reads, creates and widens tables.

mod internal;
mod table;
mod widening;

pub use internal::{FORMAT, FORMAT_COLUMN};
pub use table::{Columns, Table};
