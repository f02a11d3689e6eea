//! The binlog, as a replica receives it.

mod json;
mod log;
mod plain;
mod query;
mod reader;
mod table_map;
mod values;

pub use query::Query;
pub use reader::{Entry, Operation, Reader};
pub use table_map::{Decoder, TableMap};
