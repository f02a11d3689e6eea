//! Finds offsets by time. Every call blocks.

use ferrule_model::plugin::Offsets;
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;

use crate::client::Client;
use crate::error::{Result, TopicsError};
use crate::kafka::client::{Context, PlainConsumer, TIMEOUT, groupless_config, partition_list};

pub fn back_to(client: &Client, from: Offsets, time_ms: i64) -> Result<Offsets> {
    let consumer: PlainConsumer = groupless_config(client)?.create_with_context(Context::new(client))?;
    let asked = partition_list(from.keys().map(|at| (at, Offset::Offset(time_ms))))?;
    let found = consumer.offsets_for_times(asked, TIMEOUT)?;
    let mut earlier = Offsets::new();
    for (at, offset) in from {
        let entry = found.find_partition(&at.topic, at.partition);
        let first = match entry.map(|entry| (entry.error(), entry.offset())) {
            Some((Ok(()), Offset::Offset(first))) => first.min(offset),
            Some((Ok(()), Offset::End)) => offset,
            other => return Err(TopicsError::Failed(format!("{at} cannot be searched by time: {other:?}"))),
        };
        earlier.insert(at, first);
    }
    Ok(earlier)
}
