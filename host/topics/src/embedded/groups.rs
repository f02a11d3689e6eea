//! Consumer groups inside one worker: who reads which partition, and how far they have committed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ferrule_model::plugin::{OffsetChanges, Offsets, TopicPartition};
use ferrule_store::Store;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::error::{Result, group_has_members};
use crate::subscription::Subscription;

pub struct Member {
    pub subscription: Subscription,
    pub wake: Arc<Notify>,
    pub needs_rebalance: AtomicBool,
}

impl Member {
    fn request_rebalance(&self) {
        self.needs_rebalance.store(true, SeqCst);
        self.wake.notify_one();
    }
}

#[derive(Default)]
struct Group {
    /// A partition with no offset yet is here too, so that its records are kept for the group.
    offsets: OffsetChanges,
    members: Vec<Arc<Member>>,
    owned: BTreeSet<TopicPartition>,
}

impl Group {
    fn rebalance(&self) {
        for member in &self.members {
            member.request_rebalance();
        }
    }

    fn release(&mut self, partitions: &[TopicPartition]) {
        for partition in partitions {
            self.owned.remove(partition);
        }
        self.rebalance();
    }
}

pub struct Groups {
    store: Store,
    groups: Mutex<HashMap<String, Group>>,
}

impl Groups {
    pub async fn load(store: Store) -> Result<Self> {
        let groups = store.groups().await?.into_iter().map(|(name, offsets)| {
            let offsets = offsets.into_iter().map(|((topic, partition), at)| (TopicPartition { topic, partition }, at));
            (name, Group { offsets: offsets.collect(), ..Group::default() })
        });
        Ok(Self { groups: Mutex::new(groups.collect()), store })
    }

    fn with<T>(&self, name: &str, use_group: impl FnOnce(&mut Group) -> T) -> T {
        let mut groups = self.groups.lock();
        let group = groups.entry(name.into()).or_default();
        let result = use_group(group);
        if group.offsets.is_empty() && group.members.is_empty() {
            groups.remove(name);
        }
        result
    }

    pub fn join(&self, name: &str, member: Arc<Member>) {
        self.with(name, |group| {
            group.members.push(member);
            group.rebalance();
        });
    }

    pub fn release(&self, name: &str, partitions: &[TopicPartition]) {
        self.with(name, |group| group.release(partitions));
    }

    pub fn leave(&self, name: &str, leaving: &Arc<Member>, partitions: &[TopicPartition]) {
        self.with(name, |group| {
            group.members.retain(|member| !Arc::ptr_eq(member, leaving));
            group.release(partitions);
        });
    }

    pub fn topic_created(&self, topic: &str) {
        let groups = self.groups.lock();
        let members = groups.values().flat_map(|group| &group.members);
        members.filter(|member| member.subscription.matches(topic)).for_each(|member| member.request_rebalance());
    }

    /// Gives the partitions that a member should read, by round robin.
    pub fn assignment(&self, name: &str, member: &Arc<Member>, topics: &[(String, i32)]) -> BTreeSet<TopicPartition> {
        let members = self.with(name, |group| group.members.clone());
        let mut assignment = BTreeSet::new();
        let mut turn = 0;
        for (topic, count) in topics.iter().filter(|(topic, _)| members.iter().any(|m| m.subscription.matches(topic))) {
            let readers: Vec<_> = members.iter().filter(|member| member.subscription.matches(topic)).collect();
            for partition in 0..*count {
                if Arc::ptr_eq(readers[turn % readers.len()], member) {
                    assignment.insert(TopicPartition { topic: topic.clone(), partition });
                }
                turn += 1;
            }
        }
        assignment
    }

    /// Takes those of the partitions that no other member still holds.
    pub fn claim(&self, name: &str, wanted: impl Iterator<Item = TopicPartition>) -> Vec<TopicPartition> {
        self.with(name, |group| wanted.filter(|partition| group.owned.insert(partition.clone())).collect())
    }

    pub fn entries(&self, name: &str) -> OffsetChanges {
        self.with(name, |group| group.offsets.clone())
    }

    pub fn check_empty(&self, name: &str) -> Result<()> {
        if self.with(name, |group| group.members.is_empty()) { Ok(()) } else { Err(group_has_members(name)) }
    }

    pub async fn update(&self, name: &str, set: OffsetChanges, forget: Vec<TopicPartition>) -> Result<()> {
        let key = |at: &TopicPartition| (at.topic.clone(), at.partition);
        let stored: BTreeMap<_, _> = set.iter().map(|(at, offset)| (key(at), *offset)).collect();
        self.store.update_group(name, stored, forget.iter().map(key).collect()).await?;
        self.with(name, |group| {
            for partition in &forget {
                group.offsets.remove(partition);
            }
            group.offsets.extend(set);
        });
        Ok(())
    }

    pub async fn forget_topic(&self, topic: &str) -> Result<()> {
        let of_topic = |group: &Group| {
            let first = TopicPartition { topic: topic.into(), partition: 0 };
            Vec::from_iter(group.offsets.range(first..).map(|(at, _)| at.clone()).take_while(|at| at.topic == topic))
        };
        let stale = Vec::from_iter(self.groups.lock().iter().map(|(name, group)| (name.clone(), of_topic(group))));
        for (name, partitions) in stale.into_iter().filter(|(_, partitions)| !partitions.is_empty()) {
            self.update(&name, OffsetChanges::new(), partitions).await?;
        }
        Ok(())
    }

    /// Gives each partition's offset that all groups which still read its topic have passed. If only the groups of
    /// deleted sinks are left, it is the furthest of their offsets, so that a record which nobody has read stays.
    pub fn read_by_all(&self, is_read_by: impl Fn(&str, &str) -> bool) -> Offsets {
        let mut by_deleted = Offsets::new();
        let mut by_all = Offsets::new();
        for (name, group) in self.groups.lock().iter() {
            for (partition, offset) in &group.offsets {
                let offset = offset.unwrap_or(0);
                if is_read_by(name, &partition.topic) {
                    let lowest = by_all.entry(partition.clone()).or_insert(offset);
                    *lowest = offset.min(*lowest);
                } else {
                    let highest = by_deleted.entry(partition.clone()).or_insert(offset);
                    *highest = offset.max(*highest);
                }
            }
        }
        by_deleted.extend(by_all);
        by_deleted
    }
}
