//! The types of columns, and how their values become Connect's.

mod cell;
mod column;
pub mod fast_path;
mod key_text;
mod kind;
pub mod temporal;

pub use cell::{Cell, CellError, WRONG_TYPE};
pub use column::{Column, InitialValue};
pub use kind::{Kind, Modes};
