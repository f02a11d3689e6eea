//! Columns, cells and writes, as plain data.

mod cells;
mod column;
mod kind;
mod limits;
pub mod numbers;
mod target;

pub use cells::{Cells, RowKey, copy_cell};
pub use column::{Column, TableName};
pub use kind::{Flavour, Kind, logical_name};
pub use limits::{LengthUnit, Limits, ValueForm, is_same_label};
pub use target::{Kept, Operation, Target, Targets, Write};
