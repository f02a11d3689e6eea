//! The JSON of Kafka's JsonConverter.

mod document;
mod floats;
mod read;
mod schema;
mod template;
mod write;

pub use document::{Document, Kind, Node};
pub use read::{Unpacker, ValueReader, hash_spread};
pub use schema::{parse_schema, read_schema, schema_text};
pub use template::Template;
pub use write::Writer;

pub use crate::escape::write_string;

/// Names the schema of a string that holds JSON, which stands for a value that no Connect schema can describe.
pub const JSON_TEXT: &str = "ferrule.JsonText";
