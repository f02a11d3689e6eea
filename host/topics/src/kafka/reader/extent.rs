//! Looks up a topic's id, bounds and compaction. Every call blocks.

use std::time::Duration;

use ferrule_model::plugin::TopicPartition;
use rdkafka::Offset;

use crate::api::Extent;
use crate::client::Client;
use crate::error::{Result, no_such_topic};
use crate::kafka::client::{Admin, Context, PlainConsumer, groupless_config, list_offsets};

/// Kafka's default is assumed where the topic's settings may not be read.
const TOMBSTONE_LIFE: Duration = Duration::from_secs(86_400);

pub fn extent(admin: &Admin, client: &Client, topic: &str) -> Result<Extent> {
    let partitions =
        (0..admin.partition_count(topic)?).map(|partition| TopicPartition { topic: topic.into(), partition });
    let consumer: PlainConsumer = groupless_config(client)?
        .set("isolation.level", "read_uncommitted")
        .create_with_context(Context::new(client))?;
    let partitions = Vec::from_iter(partitions);
    let locate = |place| list_offsets(&consumer, &partitions, place).map_err(|error| admin.explain(error));
    let starts = locate(Offset::Beginning)?;
    let ends = locate(Offset::End)?;
    let settings = admin.topic_settings(topic)?;
    let is_compacted = settings.get("cleanup.policy").is_none_or(|policy| policy.contains("compact"));
    let life = settings.get("delete.retention.ms").and_then(|millis| millis.parse().ok()).map(Duration::from_millis);
    Ok(Extent {
        id: admin.topic_ids(&[topic.into()])?.remove(topic).ok_or_else(|| no_such_topic(topic))?,
        bounds: starts.into_values().zip(ends.into_values()).map(|(start, end)| start..end).collect(),
        tombstone_retention: is_compacted.then(|| life.unwrap_or(TOMBSTONE_LIFE)),
    })
}
