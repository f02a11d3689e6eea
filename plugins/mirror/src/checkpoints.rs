//! The connector that translates the offsets of consumer groups, and may commit them in the target.

use std::collections::BTreeMap;

use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_common::shares::Share;
use ferrule_sdk::kafka::Cluster;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Progress;

use crate::clusters::{InternalReader, Replicas, Side};
use crate::formats::{self, OffsetPair};
use crate::policy::Policy;
use crate::settings::{self, Filter, Timer};
use crate::translation::Syncs;

const REPLICAS: &str = "checkpoints.topic.replication.factor";
const EMIT: &str = "emit.checkpoints";
const SYNC: &str = "sync.group.offsets";

pub struct MirrorCheckpoint {
    policy: Policy,
    topics: Filter,
    groups: Filter,
    share: Share,
    source: Cluster,
    target: Cluster,
    sync_reader: InternalReader,
    syncs: Syncs,
    /// The last checkpoint of each group and partition in the target.
    checkpoints: BTreeMap<String, BTreeMap<TopicPartition, OffsetPair>>,
    emit_timer: Timer,
    commit_timer: Option<Timer>,
}

fn check(config: &Config) -> Result<(), Problem> {
    settings::refuse_java_classes(config)?;
    Policy::read(config)?;
    Filter::read(config, "topics")?;
    Filter::read(config, "groups")?;
    if Timer::read(config, EMIT).is_none() && Timer::read(config, SYNC).is_some() {
        return Err(Problem::new(format!("{EMIT}.enabled"), format!("{SYNC}.enabled needs {EMIT}.enabled")));
    }
    Side::Source.check(config).and_then(|()| Side::Target.check(config))
}

impl Plugin for MirrorCheckpoint {
    const CLASS: &str = "org.apache.kafka.connect.mirror.MirrorCheckpointConnector";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        let own = vec![
            Key::new("groups", KeyType::List, "Regular expressions for the consumer groups to follow.").default(".*"),
            Key::new("groups.exclude", KeyType::List, "Regular expressions for the groups not to follow.")
                .default("console-consumer-.*, connect-.*, __.*"),
            settings::replicas(REPLICAS, 3, "the topic of checkpoints"),
        ];
        let emit = settings::periodic(EMIT, true, 60, "translated offsets are written to the topic of checkpoints");
        let sync = settings::periodic(
            SYNC,
            false,
            60,
            "they are also committed for the groups that have no members in the target",
        );
        [settings::common_keys(), settings::topic_keys(), own, emit, sync].concat()
    }

    fn prepare_settings(settings: &mut Settings) -> Result<()> {
        settings::honour_old_keys(settings)
    }

    fn validate(config: &Config) -> Vec<Problem> {
        Vec::from_iter(check(config).err())
    }
}

impl MirrorCheckpoint {
    fn emit(&mut self, out: &mut SourceBatch) -> Result<()> {
        self.sync_reader.catch_up(|key, value| {
            if let Some((at, sync)) = formats::read_offset_sync(key, value) {
                self.syncs.add(at, sync);
            }
        })?;
        let mut groups = self.source.groups()?;
        groups.retain(|group| self.groups.keeps(group) && self.share.has(group, 0));
        groups.sort();
        self.checkpoints.retain(|group, _| groups.binary_search(group).is_ok());
        let topic = self.policy.checkpoints_of(&self.policy.source);
        for group in &groups {
            for (at, upstream) in
                self.source.group_offsets(group)?.into_iter().filter(|(at, _)| self.topics.keeps(&at.topic))
            {
                let Some(downstream) = self.syncs.translate(&at, upstream).filter(|offset| *offset >= 0) else {
                    continue;
                };
                let at = TopicPartition { topic: self.policy.counterpart(&at.topic), ..at };
                let known = self.checkpoints.entry(group.clone()).or_default();
                // A checkpoint goes back only if its consumer has.
                if known.get(&at).is_none_or(|last| upstream < last.upstream || downstream > last.downstream) {
                    let offsets = OffsetPair { upstream, downstream };
                    let [key, value] = formats::checkpoint(group, &at, offsets);
                    out.push(&topic, &key[..], &value[..])?.partition(0).timestamp(runtime::now_ms());
                    out.checkpoint(
                        &json!({ "group": group, "topic": at.topic, "partition": at.partition }),
                        &json!({ "offset": 0 }),
                    );
                    known.insert(at, offsets);
                }
            }
        }
        runtime::report(Progress { phase: "streaming".into(), done: Some(groups.len() as u64), ..Progress::default() });
        Ok(())
    }

    /// A group that is further on in the target stays where it is.
    fn commit(&self) -> Result<()> {
        let topics = self.target.topics()?;
        for (group, checkpoints) in &self.checkpoints {
            let committed = self.target.group_offsets(group)?;
            let wanted = checkpoints.iter().map(|(at, offsets)| (at.clone(), offsets.downstream));
            let ahead = Offsets::from_iter(
                wanted.filter(|(at, offset)| topics.contains_key(&at.topic) && committed.get(at) < Some(offset)),
            );
            if !ahead.is_empty() && !self.target.set_group_offsets(group, &ahead)? {
                runtime::count("active_groups_left", 1);
            }
        }
        Ok(())
    }
}

impl Source for MirrorCheckpoint {
    fn task_configs(config: Settings, max_tasks: u32) -> Result<Vec<Settings>> {
        let checked = Config::new(&Self::keys(), config.clone())?;
        let is_on = checked.is_on("enabled") && Timer::read(&checked, EMIT).is_some();
        Ok(Share::task_configs(&config, if is_on { max_tasks } else { 0 }))
    }

    fn start(config: &Config) -> Result<Self> {
        let policy = Policy::read(config)?;
        let share = Share::read(config)?;
        let target = Side::Target.open(config, "admin")?;
        let topic = policy.checkpoints_of(&policy.source);
        Replicas::read(config, REPLICAS, 3).create_internal(&target, &topic)?;
        let mut checkpoints = BTreeMap::<_, BTreeMap<_, _>>::new();
        InternalReader::new(Side::Target.open(config, "consumer")?, topic).catch_up(|key, value| {
            if let Some((group, at, offsets)) =
                formats::read_checkpoint(key, value).filter(|(group, ..)| share.has(group, 0))
            {
                checkpoints.entry(group).or_default().insert(at, offsets);
            }
        })?;
        let side = Side::of_offset_syncs(config);
        Ok(Self {
            topics: Filter::read(config, "topics")?,
            groups: Filter::read(config, "groups")?,
            share,
            source: Side::Source.open(config, "admin")?,
            target,
            sync_reader: InternalReader::new(side.open(config, "consumer")?, side.offset_syncs_topic(&policy)),
            syncs: Syncs::default(),
            checkpoints,
            emit_timer: Timer::read(config, EMIT).ok_or_else(|| Error::bad_config(format!("{EMIT}.enabled is off")))?,
            commit_timer: Timer::read(config, SYNC),
            policy,
        })
    }

    fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        runtime::wait(self.commit_timer.iter().map(Timer::due_in).fold(self.emit_timer.due_in(), Duration::min));
        if self.emit_timer.is_due() {
            self.emit(out)?;
            self.emit_timer.restart();
        }
        if self.commit_timer.as_ref().is_some_and(Timer::is_due) {
            self.commit()?;
            self.commit_timer.iter_mut().for_each(Timer::restart);
        }
        Ok(())
    }

    /// The offsets mean nothing.
    fn alter_offsets(_: &Config, _: &[OffsetChange]) -> Result<bool> {
        Ok(true)
    }
}
