//! Where partitions stood at a time. Blocks.

use ferrule_model::plugin::{Offsets, TopicPartition};
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer as _};

use super::admin::TIMEOUT;
use super::context::Context;
use super::partition_list;
use super::tail::outside_any_group;
use crate::{Client, Result, TopicsError};

pub fn back_to(client: &Client, from: Offsets, time_ms: i64) -> Result<Offsets> {
    let surveyor: BaseConsumer<Context<()>> = outside_any_group(client)?.create_with_context(Context::new(client))?;
    let asked = partition_list(from.keys().map(|at| (at, Offset::Offset(time_ms))))?;
    let found = surveyor.offsets_for_times(asked, TIMEOUT)?;
    let earlier = |(at, offset): (TopicPartition, i64)| match found
        .find_partition(&at.topic, at.partition)
        .map(|first| (first.error(), first.offset()))
    {
        Some((Ok(()), Offset::Offset(first))) => Ok((at, first.min(offset))),
        Some((Ok(()), Offset::End)) => Ok((at, offset)),
        other => Err(TopicsError::Failed(format!("{at} cannot be searched by time: {other:?}"))),
    };
    from.into_iter().map(earlier).collect()
}
