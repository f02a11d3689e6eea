//! Writes what a [`Mapping`] makes of the records.

mod mapping;
mod positions;
mod rejections;
mod statements;
mod transactions;

pub use mapping::{Action, Change, Mapping};
pub use positions::Positions;
pub use transactions::Writer;
