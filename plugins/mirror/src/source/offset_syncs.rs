//! Writes which offset in the target each offset in the source has become, and notices mirrors that would form a loop.

use std::collections::BTreeSet;

use ferrule_sdk::deliveries;
use ferrule_sdk::kafka::Cluster;
use ferrule_sdk::model::Batch;
use ferrule_sdk::prelude::*;

use crate::clusters::{InternalReader, Replicas, Side};
use crate::formats::{self, OffsetPair};
use crate::policy::Policy;
use crate::settings::Timer;

const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct OffsetSyncs {
    producer: Cluster,
    topic: String,
    pub timer: Timer,
    /// The topic is that of the mirror in the other direction, if names do not show where records came from.
    opposite: Option<(InternalReader, String)>,
    mirrored_back: BTreeSet<String>,
}

impl OffsetSyncs {
    pub fn new(config: &Config, policy: &Policy) -> Result<Self> {
        let side = Side::of_offset_syncs(config);
        let topic = side.offset_syncs_topic(policy);
        Replicas::read(config, "offset-syncs.topic.replication.factor", 3)
            .create_internal(&side.open(config, "admin")?, &topic)?;
        let opposite_topic = side.other().offset_syncs_topic(policy);
        let opposite = policy.is_identity.then(|| side.other().open(config, "consumer")).transpose()?;
        // The worker keeps deliveries from the first call on.
        deliveries::take()?;
        Ok(Self {
            producer: side.open(config, "producer")?,
            topic,
            timer: Timer::every(Duration::from_millis(500)),
            opposite: opposite.map(|cluster| (InternalReader::new(cluster, opposite_topic.clone()), opposite_topic)),
            mirrored_back: BTreeSet::new(),
        })
    }

    /// Writes a sync for each delivery since the last call, and returns the last.
    pub fn write_delivered(&mut self) -> Result<Option<(TopicPartition, OffsetPair)>> {
        self.timer.restart();
        let sync = |delivery: deliveries::Delivery| {
            let topic = delivery.partition["topic"].as_str()?.into();
            let at = TopicPartition { topic, partition: delivery.partition["partition"].as_i64()? as i32 };
            Some((at, OffsetPair { upstream: delivery.offset["offset"].as_i64()?, downstream: delivery.topic_offset }))
        };
        let mut syncs = Vec::from_iter(deliveries::take()?.into_iter().filter_map(sync));
        self.write(&syncs)?;
        Ok(syncs.pop())
    }

    fn write(&self, syncs: &[(TopicPartition, OffsetPair)]) -> Result<()> {
        let mut batch = Batch::default();
        for (at, offsets) in syncs {
            let [key, value] = formats::offset_sync(at, *offsets).map(|bytes| batch.add_datum(Datum::bytes(&bytes)));
            batch.push(&self.topic, key, value).partition = 0;
        }
        if batch.is_empty() { Ok(()) } else { Ok(self.producer.write(batch, WRITE_TIMEOUT)?) }
    }

    /// Fails if another mirror writes one of these topics into our source, from which its records would come round for ever.
    pub fn refuse_loops<'a>(&mut self, mut topics: impl Iterator<Item = &'a String>) -> Result<()> {
        let Some((reader, syncs_topic)) = &mut self.opposite else { return Ok(()) };
        reader.catch_up(|key, value| {
            self.mirrored_back.extend(formats::read_offset_sync(key, value).map(|(at, _)| at.topic))
        })?;
        match topics.find(|topic| self.mirrored_back.contains(*topic) && !topic.ends_with(crate::policy::HEARTBEATS)) {
            Some(topic) => Err(Error::fatal(format!(
                "{topic} is also mirrored in the other direction, and IdentityReplicationPolicy would send its records round for ever. \
                 Exclude it from one mirror. If the other has ended for good, delete its topic {syncs_topic}"
            ))),
            None => Ok(()),
        }
    }

    /// Shows a mirror in the other direction that these partitions are taken, before they have any record.
    pub fn claim(&self, partitions: Vec<TopicPartition>) -> Result<()> {
        let before_first = OffsetPair { upstream: -1, downstream: -1 };
        let claims = partitions.into_iter().filter(|_| self.opposite.is_some()).map(|at| (at, before_first));
        self.write(&Vec::from_iter(claims))
    }
}
