//! The parts of which a polling connector builds its task.

mod connection;
mod decoder;
mod query_timeout;
mod scan;
mod state;
mod taken_keys;

pub use connection::Connection;
pub use decoder::Decoder;
pub use scan::{CapturedTable, Scan};
pub use state::{StoredPosition, store_format, table_key};
pub use taken_keys::TakenKeys;
