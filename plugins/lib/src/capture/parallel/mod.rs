//! A snapshot that several readers take together, each on a connection of its own.
//!
//! The task hands out tables and ranges of them. A reader makes the records of all its rows but the first and the last.
//! Those it passes to the task, which alone knows the order of all records, and so how these are to be marked.

mod edges;
mod messages;
mod reader;
mod task;
mod threads;

pub use messages::Extent;
pub use reader::{Scanner, reader};
pub use task::{Parallel, Team};
pub use threads::{Threads, ranges};
