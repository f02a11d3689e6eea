//! The Schema Registry of a converter. The worker applies the operator's keys, logs in, and caches the answers.
//!
//! Ask once for each schema in a batch, and keep no answer for longer. A bad-record error says that the registry lacks
//! or refuses the schema.

pub use ferrule_model::plugin::RegisteredSchema;

use super::backend;
use crate::Result;

/// Returns the schema to write a value under, given the value's own.
///
/// That is registered or looked up, unless the operator has asked for the subject's latest schema or for a fixed one.
/// `format` is the registry's name for the schema's type. Two of the subject name strategies need `record_name`.
pub fn writer_schema(topic: &str, record_name: Option<&str>, format: &str, text: &str) -> Result<RegisteredSchema> {
    Ok(backend::writer_schema(topic, record_name, format, text)?.into())
}

pub fn by_id(id: i64) -> Result<RegisteredSchema> {
    Ok(backend::by_id(id)?.into())
}

/// Returns the schema to give a value that was written under `id`, with its version.
///
/// That is the same schema, unless the operator has asked for the subject's latest.
pub fn reader_schema(topic: &str, record_name: Option<&str>, id: i64) -> Result<RegisteredSchema> {
    Ok(backend::reader_schema(topic, record_name, id)?.into())
}
