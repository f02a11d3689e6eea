//! Reads, creates and alters tables.

mod internal;
mod nullability;
mod table;
mod widening;

pub use internal::{FORMAT, FORMAT_COLUMN};
pub use nullability::RequiredColumn;
pub use table::{Columns, Table};
