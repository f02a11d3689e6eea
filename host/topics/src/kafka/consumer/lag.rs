//! How far a consumer is behind, asked over its own connections.

use std::sync::Weak;
use std::time::Duration;

use async_trait::async_trait;
use ferrule_model::plugin::{OffsetChanges, Offsets};
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;

use super::membership::GroupConsumer;
use crate::api::{LagGauge, Unread};
use crate::blocking::blocking;
use crate::error::{Result, TopicsError};
use crate::kafka::client::{offsets_of, partition_list};

const TIMEOUT: Duration = Duration::from_secs(2);

pub struct KafkaLag {
    pub consumer: Weak<GroupConsumer>,
    /// `auto.offset.reset` starts a group with no offset here.
    pub start: Offset,
}

#[async_trait]
impl LagGauge for KafkaLag {
    async fn unread(&self, positions: OffsetChanges) -> Result<Unread> {
        let consumer = self.consumer.clone();
        let start = self.start;
        blocking(move || {
            let consumer = consumer.upgrade().ok_or_else(|| TopicsError::Failed("the task has stopped".into()))?;
            let all_but = |known: &Offsets, offset| {
                partition_list(positions.keys().filter(|at| !known.contains_key(at)).map(|at| (at, offset)))
            };
            let mut known: Offsets =
                positions.iter().filter_map(|(at, offset)| Some((at.clone(), (*offset)?))).collect();
            if known.len() < positions.len() {
                known.extend(offsets_of(&consumer.committed_offsets(all_but(&known, Offset::Invalid)?, TIMEOUT)?));
            }
            if known.len() < positions.len() {
                known.extend(offsets_of(&consumer.offsets_for_times(all_but(&known, start)?, TIMEOUT)?));
            }
            let ends = offsets_of(&consumer.offsets_for_times(all_but(&Offsets::new(), Offset::End)?, TIMEOUT)?);
            Ok(ends
                .into_iter()
                .filter_map(|(at, end)| known.get(&at).map(|next| (at, *next..end.max(*next))))
                .collect())
        })
        .await
    }
}
