//! Reads the binlog, as a replica does.

mod connection;
mod event;
mod event_type;
mod probe;
mod query;
mod reader;
mod table_map;

pub use event::{Event, Operation, RowsEvent};
pub use probe::{Probe, with_file_identity};
pub use query::{QueryEvent, SessionVariables};
pub use reader::BinlogReader;
pub use table_map::TableMap;
