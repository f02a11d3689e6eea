//! Turns rows and their changes into records.

mod absent_rows;
mod column_writer;
mod held_chunk;
pub mod schema_changes;
mod sender;
mod source_info;
mod table;
mod topics;
mod transactions;

pub use held_chunk::Chunk;
pub use sender::{Change, Events, has_pending_snapshots};
pub use source_info::Marker;
pub use table::{Row, Table, TableOutline};
pub use topics::TableId;
pub use transactions::block_schema;
