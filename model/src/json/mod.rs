//! JSON exactly as Kafka's JsonConverter reads and writes it.

mod document;
mod read;
mod schema;
mod template;
mod write;

pub use document::{Document, Node};
pub use read::{Unpacker, hash_spread};
pub use schema::{parse_schema, read_schema, schema_text};
pub use template::Template;
pub use write::{Writer, write_string};
