//! Where a source's records went, as a mirror must know to translate the offsets of consumers.

use serde_json::Value as Json;

use super::{backend, parse_json};
use crate::Result;

pub struct Delivery {
    /// The partition and the offset of the first checkpoint that came directly after the record.
    pub partition: Json,
    pub offset: Json,
    /// The record's offset in its topic's partition.
    pub topic_offset: i64,
}

/// Gives the deliveries since the last call. They are kept only after the first call, and only on Kafka.
pub fn take() -> Result<Vec<Delivery>> {
    let parse = |(partition, offset, topic_offset): (String, String, i64)| {
        Ok(Delivery { partition: parse_json(&partition)?, offset: parse_json(&offset)?, topic_offset })
    };
    backend::take_deliveries().into_iter().map(parse).collect()
}
