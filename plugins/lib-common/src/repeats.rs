//! Tells apart the records that a transform has made of one, for a sink that makes ids of offsets.

use ferrule_sdk::{SinkBatch, SinkRecord};

/// Gives each record with the number of earlier ones that were read at the same place.
pub fn with_repeats(batch: &SinkBatch) -> impl Iterator<Item = (SinkRecord<'_>, u32)> {
    let mut last_place = None;
    let mut repeat = 0;
    batch.iter().map(move |record| {
        let place = Some((record.offset(), record.original_partition(), record.original_topic()));
        repeat = if std::mem::replace(&mut last_place, place) == place { repeat + 1 } else { 0 };
        (record, repeat)
    })
}
