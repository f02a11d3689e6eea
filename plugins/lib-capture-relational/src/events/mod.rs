//! Turns rows and their changes into records.

mod absent_rows;
mod column_writer;
mod held_chunk;
pub mod schema_changes;
mod sender;
mod table;

pub use ferrule_lib_capture_driver::{Marker, TableId, block_schema};
pub use held_chunk::Chunk;
pub use sender::{Change, Events, has_pending_snapshots};
pub use table::{Row, Table, TableOutline};
