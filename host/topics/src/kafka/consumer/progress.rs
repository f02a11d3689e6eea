//! How far a consumer has handed out each partition, and what it has committed.

use std::collections::BTreeMap;

use ferrule_model::plugin::{Offsets, TopicPartition};
use rdkafka::{Offset, TopicPartitionList};

use super::commit::{Commit, first_offset};
use crate::api::Fetched;
use crate::error::Result;

pub type Commits = BTreeMap<TopicPartition, Commit>;

struct Partition {
    topic_id: String,
    /// This lies past the last record that was handed out, or where the sink resumed.
    handed_out: Option<i64>,
    commit: Option<Commit>,
}

#[derive(Default)]
pub struct Progress(BTreeMap<TopicPartition, Partition>);

impl Progress {
    pub fn add(&mut self, at: TopicPartition, topic_id: String, commit: Option<Commit>) {
        self.0.insert(at, Partition { topic_id, handed_out: None, commit });
    }

    pub fn contains(&self, at: &TopicPartition) -> bool {
        self.0.contains_key(at)
    }

    pub fn retain(&mut self, is_kept: impl Fn(&TopicPartition) -> bool) {
        self.0.retain(|at, _| is_kept(at));
    }

    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(|at| at.topic.as_str())
    }

    /// Says where to read the partition from. `unread` is for a group that has no offset.
    pub fn start(&mut self, at: &TopicPartition, seek: Option<i64>, unread: Offset) -> Offset {
        let Some(partition) = self.0.get_mut(at) else { return unread };
        let first = first_offset(seek, partition.commit.as_ref(), &partition.topic_id, unread);
        partition.commit.take_if(|commit| !commit.is_of(&partition.topic_id));
        partition.handed_out = seek.or(partition.commit.as_ref().map(|commit| commit.offset));
        first
    }

    pub fn hand_out(&mut self, Fetched { batch, offsets }: &Fetched) {
        let mut end = 0;
        for run in batch.records.chunk_by(|a, b| (a.topic, a.partition) == (b.topic, b.partition)) {
            end += run.len();
            let at = TopicPartition { topic: batch.topics[run[0].topic as usize].clone(), partition: run[0].partition };
            if let Some(partition) = self.0.get_mut(&at) {
                partition.handed_out = Some(offsets[end - 1] + 1);
            }
        }
    }

    /// `positions` are the client's. They have passed no record that was not handed out.
    pub fn commits(&self, offsets: &Offsets, positions: &Offsets) -> Commits {
        let commit = |(at, &offset): (&TopicPartition, &i64)| {
            let partition = self.0.get(at)?;
            let position = positions.get(at).copied().filter(|_| partition.handed_out == Some(offset));
            let known = partition.commit.as_ref().filter(|commit| commit.offset == offset);
            let resume_at = known.map_or(offset, |commit| commit.resume_at).max(position.unwrap_or(offset));
            Some((at.clone(), Commit { offset, topic_id: partition.topic_id.clone(), resume_at }))
        };
        offsets.iter().filter_map(commit).collect()
    }

    /// Gives the commits whose metadata lacks the topic's id, or transaction markers that have come since.
    pub fn outdated_commits(&self, positions: &Offsets) -> Commits {
        let offsets = self.0.iter().filter_map(|(at, partition)| Some((at.clone(), partition.commit.as_ref()?.offset)));
        let mut commits = self.commits(&offsets.collect(), positions);
        commits.retain(|at, commit| self.0[at].commit.as_ref() != Some(commit));
        commits
    }

    /// Call it before the request is sent. If that fails, it may still have been stored, so no older offset may follow it.
    pub fn committing(&mut self, commits: Commits) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (at, commit) in commits {
            let mut entry = list.add_partition(&at.topic, at.partition);
            entry.set_offset(Offset::Offset(commit.offset))?;
            entry.set_metadata(commit.metadata());
            if let Some(partition) = self.0.get_mut(&at) {
                partition.commit = Some(commit);
            }
        }
        Ok(list)
    }
}
