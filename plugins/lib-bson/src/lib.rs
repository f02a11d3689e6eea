//! BSON, and its JSON forms as MongoDB's Java driver reads and writes them.
//!
//! A [`Raw`] document is read in place, as capture does with every event. A [`Document`] is a tree that can be changed.

mod decimal128;
mod json_reader;
mod json_writer;
mod raw;
#[cfg(test)]
mod tests;
mod tree;

pub use decimal128::Decimal128;
pub use json_reader::{parse_document, parse_value};
pub use json_writer::{JsonWriter, Layout, Mode};
pub use raw::{Item, Raw};
pub use tree::{Bson, Document};

pub type Result<T> = std::result::Result<T, ferrule_model::DataError>;

/// A server stores documents that nest 180 deep, and a change event adds a few levels.
const MAX_DEPTH: usize = 220;

fn deeper(depth: usize) -> Result<usize> {
    if depth < MAX_DEPTH {
        Ok(depth + 1)
    } else {
        Err(ferrule_model::DataError::new(format!("a document nests over {MAX_DEPTH} deep")))
    }
}
