//! The parts of Debezium's events that are the same for tables and for documents.

mod context;
mod source_info;
mod topics;
mod transactions;

pub use context::{context_headers, new_run_id};
pub use source_info::{Marker, SourceInfo};
pub use topics::{TableId, Topics};
pub use transactions::{Transactions, block_schema};
