//! Writes what a [`Mapping`] makes of the records.

mod commit_lag;
mod mapping;
mod positions;
mod rejections;
mod statements;
mod transactions;

pub use mapping::{Action, Change, Mapping};
pub use positions::Positions;
pub use statements::{Order, run as run_writes};
pub use transactions::Writer;
