//! The SQL that differs from one database to another, and the names of the connector's objects.

mod hana;
mod interface;
pub mod names;
mod postgres;

pub use hana::Hana;
pub use interface::{Generation, ROWS_ADDED, ROWS_LOST, Trigger, TriggerDialect};
pub use names::Names;
pub use postgres::Postgres;
