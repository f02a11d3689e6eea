//! Debezium's and Confluent's JDBC sinks, which write each record as a row with a column for each field.

mod confluent;
mod creation;
mod debezium;
mod fields;
mod layout;
mod names;
mod renames;
mod rows;
mod settings;

pub use confluent::Confluent;
pub use debezium::Debezium;
