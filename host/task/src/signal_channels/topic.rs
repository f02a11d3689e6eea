//! Debezium's `kafka` channel.

use std::convert::Infallible;
use std::time::Duration;

use ferrule_config::SignalTopic;
use ferrule_model::plugin::{Offsets, TopicPartition};
use ferrule_topics::{Fetched, TopicsError};

use super::deliver;
use crate::backoff::Backoff;
use crate::context::Context;
use crate::error::TaskError;

/// An outage here holds up no record, so it is only logged.
pub async fn follow(context: &Context, topic: &SignalTopic) -> Result<Infallible, TaskError> {
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));
    loop {
        let Err(error) = read(context, topic).await;
        match error {
            TopicsError::Invalid(reason) => {
                return Err(TaskError::Fatal(format!(
                    "signals cannot be read from {} in the group {}: {reason}",
                    topic.name, topic.group
                )));
            }
            // The topic may be created with its first signal.
            TopicsError::NotFound(_) => {}
            outage => tracing::warn!("signals cannot be read from {} for now: {outage}", topic.name),
        }
        tokio::time::sleep(backoff.next_delay()).await;
    }
}

async fn start_offsets(context: &Context, topic: &SignalTopic) -> Result<Offsets, TopicsError> {
    let topics = &context.env.topics;
    let extent = topics.extent(topic.client.clone(), &topic.name).await?;
    let mut committed = topics.group_offsets(topic.client.to_admin(), &topic.group).await?;
    if committed.is_empty() {
        committed = topics.group_offsets(topic.client.to_admin(), &topic.debezium_group).await?;
    }
    let starts = (0..).zip(extent.bounds).map(|(partition, bounds)| {
        let at = TopicPartition { topic: topic.name.clone(), partition };
        // An offset past the end is that of an earlier topic with this name.
        let offset = committed.get(&at).copied().filter(|offset| *offset <= bounds.end);
        (at, offset.unwrap_or_default().max(bounds.start))
    });
    Ok(starts.collect())
}

async fn read(context: &Context, topic: &SignalTopic) -> Result<Infallible, TopicsError> {
    let topics = &context.env.topics;
    let mut positions = start_offsets(context, topic).await?;
    let mut tail = topics.tail(topic.client.clone(), positions.clone()).await?;
    loop {
        let (Fetched { batch, offsets }, _) = tail.next().await?;
        for (record, offset) in batch.iter().zip(offsets) {
            if record.key().bytes != topic.key.as_bytes() || record.value().is_null() {
                continue;
            }
            let partition = record.partition().unwrap_or_default();
            deliver(context, record.value().bytes, &format!("at offset {offset} of {}-{partition}", topic.name)).await;
            positions.insert(TopicPartition { topic: topic.name.clone(), partition }, offset + 1);
            commit(context, topic, &positions).await?;
        }
    }
}

/// Reading again from the last commit would repeat the signal, so this waits out an outage.
async fn commit(context: &Context, topic: &SignalTopic, positions: &Offsets) -> Result<(), TopicsError> {
    let mut backoff = Backoff::default();
    loop {
        let changes = positions.iter().map(|(at, offset)| (at.clone(), Some(*offset))).collect();
        match context.env.topics.alter_group_offsets(topic.client.to_admin(), &topic.group, changes).await {
            Err(TopicsError::Failed(cause)) => tracing::warn!("a signal's offset cannot be committed for now: {cause}"),
            result => return result,
        }
        tokio::time::sleep(backoff.next_delay()).await;
    }
}
