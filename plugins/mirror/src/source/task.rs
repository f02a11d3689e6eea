//! The task, which reads its share of the partitions and passes their records on.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_common::shares::Share;
use ferrule_sdk::IoErrorKind;
use ferrule_sdk::kafka::{Cluster, Fetched};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::{Part, Progress};

use super::offset_syncs::OffsetSyncs;
use super::partitions::{self, Partition, Topic};
use super::target_topics::TargetTopics;
use crate::clusters::Side;
use crate::policy::Policy;
use crate::settings::{Filter, Timer};

const READ_WAIT: Duration = Duration::from_millis(500);
/// Asking for the lag also shows that a silent source is there.
const LAG_INTERVAL: Duration = Duration::from_secs(3);

pub struct MirrorSource {
    policy: Policy,
    filter: Filter,
    mirrors_heartbeats: bool,
    share: Share,
    reset: String,
    sync_distance: u64,
    source: Cluster,
    consumer: Cluster,
    target: TargetTopics,
    syncs: Option<OffsetSyncs>,
    topics: BTreeMap<String, Topic>,
    /// This is false at the start, and after an error of the consumer.
    is_assigned: bool,
    is_target_confirmed: bool,
    refresh_timer: Option<Timer>,
    settings_timer: Option<Timer>,
    lag_timer: Timer,
    last_timestamp: Option<i64>,
    schema: SchemaRef,
}

/// Finding the partitions.
impl MirrorSource {
    fn is_mirrored(&self, topic: &str) -> bool {
        let is_wanted = self.filter.keeps(topic) || (self.mirrors_heartbeats && self.policy.is_heartbeats(topic));
        is_wanted && !self.policy.is_internal(topic) && !self.policy.came_from_target(topic)
    }

    fn refresh(&mut self) -> Result<()> {
        let mut counts = self.source.topics()?;
        counts.retain(|topic, count| {
            self.is_mirrored(topic) && (0..*count).any(|partition| self.share.has(topic, partition))
        });
        let ids = self.source.topic_ids(&Vec::from_iter(counts.keys().cloned()))?;
        let id_of = |topic: &String| ids.get(topic).cloned().unwrap_or_default();
        if let Some(syncs) = &mut self.syncs {
            syncs.refuse_loops(counts.keys())?;
        }
        self.target.create(&self.source, &self.policy, &counts)?;
        let known = self.topics.iter().map(|(name, topic)| (name, topic.count, topic.id.clone()));
        if self.is_assigned && known.eq(counts.iter().map(|(name, count)| (name, *count, id_of(name)))) {
            return Ok(());
        }
        self.is_assigned = false;
        self.topics.retain(|name, _| counts.contains_key(name));
        let mut offsets = Offsets::new();
        let mut new = Vec::new();
        for (name, count) in counts {
            let bounds = self.source.bounds(&name).map_err(|error| Error::retriable(error.message))?;
            let empty = || Topic {
                remote_name: self.policy.remote_topic(&name),
                id: String::new(),
                count,
                partitions: BTreeMap::new(),
            };
            let topic = self.topics.entry(name.clone()).or_insert_with(empty);
            topic.id = id_of(&name);
            topic.count = count;
            topic.partitions.retain(|number, _| (*number as u32) < count);
            for (number, held) in
                (0..count as i32).zip(bounds).filter(|(number, _)| self.share.has(&name, *number as u32))
            {
                let at = TopicPartition { topic: name.clone(), partition: number };
                let partition = match topic.partitions.entry(number) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(unknown) => unknown.insert(Partition::load(&self.policy.source, &at)?),
                };
                partition.fit(&at, &topic.id, &held, &self.reset)?;
                new.extend(partition.is_new.then(|| at.clone()));
                offsets.insert(at, partition.next);
            }
        }
        self.syncs.iter().try_for_each(|syncs| syncs.claim(new.clone()))?;
        self.consumer.assign(&offsets)?;
        self.is_assigned = true;
        Ok(())
    }
}

/// Periodic work, and the records.
impl MirrorSource {
    fn do_due_work(&mut self) -> Result<()> {
        if !self.is_assigned || self.refresh_timer.as_ref().is_some_and(Timer::is_due) {
            self.refresh()?;
            self.refresh_timer.iter_mut().for_each(Timer::restart);
        }
        if let Some(timer) = self.settings_timer.as_mut().filter(|timer| timer.is_due()) {
            let own =
                self.topics.iter().filter(|(_, topic)| topic.partitions.contains_key(&0)).map(|(name, _)| name.clone());
            self.target.copy_settings(&self.source, &self.policy, &Vec::from_iter(own))?;
            timer.restart();
        }
        if self.syncs.as_ref().is_some_and(|syncs| syncs.timer.is_due()) {
            self.write_syncs()?;
        }
        if self.lag_timer.is_due() {
            self.report_lag().inspect_err(|_| self.is_assigned = false)?;
            self.lag_timer.restart();
        }
        Ok(())
    }

    fn write_syncs(&mut self) -> Result<()> {
        let last = self.syncs.as_mut().map(OffsetSyncs::write_delivered).transpose()?.flatten();
        let Some((at, offsets)) = last.filter(|_| !self.is_target_confirmed) else { return Ok(()) };
        let topic = self.policy.remote_topic(&at.topic);
        let end =
            self.target.target.bounds(&topic).ok().and_then(|bounds| Some(bounds.get(at.partition as usize)?.end));
        if end.is_some_and(|end| end <= offsets.downstream) {
            return Err(Error::fatal(format!(
                "the records for {topic} go to another cluster than target.cluster.bootstrap.servers, or a transform moves them. Set \
                 producer.override.bootstrap.servers to the target, or emit.offset-syncs.enabled=false"
            )));
        }
        self.is_target_confirmed = true;
        Ok(())
    }

    fn report_lag(&self) -> Result<()> {
        let ends =
            self.consumer.ends().map_err(|error| Error::retriable(format!("the source cluster: {}", error.message)))?;
        let mut is_behind = false;
        for (name, topic) in &self.topics {
            let end = |number: &i32| {
                ends.get(&TopicPartition { topic: name.clone(), partition: *number }).copied().unwrap_or(0)
            };
            let lag: i64 =
                topic.partitions.iter().map(|(number, partition)| (end(number) - partition.next).max(0)).sum();
            let done = topic.partitions.values().map(|partition| partition.next as u64).sum();
            runtime::set_gauge("lag_records", name, lag as f64);
            runtime::report_part(Part {
                name: name.clone(),
                state: "running".into(),
                done,
                total: Some(done + lag as u64),
            });
            is_behind |= lag > 0;
        }
        let lag_ms = if is_behind {
            self.last_timestamp.map(|millis| (runtime::now_ms() - millis).max(0) as u64)
        } else {
            Some(0)
        };
        runtime::report(Progress { phase: "streaming".into(), lag_ms, ..Progress::default() });
        Ok(())
    }

    fn pass_on(&mut self, Fetched { batch, offsets, positions }: Fetched, out: &mut SourceBatch) -> Result<()> {
        let mut start = 0;
        for run in batch.records.chunk_by(|one, next| (one.topic, one.partition) == (next.topic, next.partition)) {
            let range = start..start + run.len();
            start = range.end;
            let Some(topic) = self.topics.get_mut(&batch.topics[run[0].topic as usize]) else { continue };
            let Some(partition) = topic.partitions.get_mut(&run[0].partition) else { continue };
            for index in range.clone() {
                let record = batch.record(index);
                let pushed = out.push(
                    &topic.remote_name,
                    record.key().with_schema(&self.schema),
                    record.value().with_schema(&self.schema),
                )?;
                let mut pushed = pushed.partition(run[0].partition).timestamp(record.descriptor.timestamp);
                for (name, value) in record.headers() {
                    pushed = pushed.header(&String::from_utf8_lossy(name), value.with_schema(&self.schema))?;
                }
                if partition.until_sync == 0 || index + 1 == range.end {
                    partition.checkpoint(out, offsets[index] + 1);
                    partition.until_sync = self.sync_distance;
                } else {
                    partition.until_sync -= 1;
                }
            }
        }
        self.last_timestamp = batch.iter().last().and_then(|record| record.timestamp()).or(self.last_timestamp);
        // An offset must also pass the markers of transactions, or their removal by retention would look like a loss.
        for (at, next) in positions {
            let partition = self.topics.get_mut(&at.topic).and_then(|topic| topic.partitions.get_mut(&at.partition));
            if let Some(partition) = partition.filter(|partition| next > partition.next) {
                partition.checkpoint(out, next);
            }
        }
        Ok(())
    }
}

impl Source for MirrorSource {
    fn task_configs(config: Settings, max_tasks: u32) -> Result<Vec<Settings>> {
        let is_on = Config::new(&Self::keys(), config.clone())?.is_on("enabled");
        Ok(Share::task_configs(&config, if is_on { max_tasks } else { 0 }))
    }

    fn start(config: &Config) -> Result<Self> {
        let policy = Policy::read(config)?;
        let syncs = config.is_on("emit.offset-syncs.enabled").then(|| OffsetSyncs::new(config, &policy)).transpose()?;
        Ok(Self {
            filter: Filter::read(config, "topics")?,
            mirrors_heartbeats: config.is_on("heartbeats.replication.enabled"),
            share: Share::read(config)?,
            reset: Side::Source
                .settings(config, "consumer")
                .remove("auto.offset.reset")
                .unwrap_or_default()
                .to_ascii_lowercase(),
            sync_distance: if syncs.is_some() { config.get("offset.lag.max")? } else { u64::MAX },
            source: Side::Source.open(config, "admin")?,
            consumer: Side::Source.open(config, "consumer")?,
            target: TargetTopics::new(config)?,
            syncs,
            topics: BTreeMap::new(),
            is_assigned: false,
            is_target_confirmed: false,
            refresh_timer: Timer::read(config, "refresh.topics"),
            settings_timer: Timer::read(config, "sync.topic.configs"),
            lag_timer: Timer::every(LAG_INTERVAL),
            last_timestamp: None,
            schema: Schema::new(Type::Bytes).optional().into(),
            policy,
        })
    }

    fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        self.do_due_work()?;
        match self.consumer.read(READ_WAIT).inspect_err(|_| self.is_assigned = false) {
            Ok(Some(fetched)) => self.pass_on(fetched, out),
            Ok(None) => Ok(()),
            // The next refresh finds out whether the topic is gone, is new, or has lost records.
            Err(error) if error.kind == IoErrorKind::NotFound => Err(Error::retriable(error.message)),
            Err(error) => Err(error.into()),
        }
    }

    fn transaction_support(_: &Config) -> TransactionSupport {
        TransactionSupport::EXACTLY_ONCE
    }

    fn alter_offsets(_: &Config, changes: &[OffsetChange]) -> Result<bool> {
        changes.iter().try_for_each(partitions::check_change).map(|()| true)
    }
}
