//! Debezium's change events for tables: a connector supplies columns and rows, and this crate makes the records.
//!
//! Each module uses only those before it: `types`, `rules`, `events`, `snapshot`.

mod events;
mod rules;
mod snapshot;
mod types;

pub use events::{Change, Chunk, Events, Marker, Row, Table, block_schema, has_pending_snapshots, schema_changes};
pub use rules::{PlannedTable, Rules, SignalRules, SnapshotPlan, SnapshotRules, note_columns};
pub use snapshot::{Scanned, SnapshotRows, SnapshotWriter, TableScanner, parallel};
pub use types::{Cell, CellError, Column, InitialValue, Kind, WRONG_TYPE, fast_path, temporal};
