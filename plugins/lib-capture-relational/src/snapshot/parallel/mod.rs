//! A snapshot that several readers take together, each on a connection of its own.
//!
//! The task hands out tables and ranges of them. A reader makes the records of all rows of a range but the first and the
//! last. It passes those to the task, which alone knows the order of all records, and so which markers they get.

mod markers;
mod messages;
mod parallelism;
mod reader;
mod task;

pub use messages::RowSelection;
pub use parallelism::Parallelism;
pub use reader::{Scanner, reader};
pub use task::{ParallelSnapshot, ReaderPool};
