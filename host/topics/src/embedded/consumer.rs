use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use async_trait::async_trait;
use ferrule_model::plugin::{OffsetChanges, Offsets, TopicPartition};
use futures_util::future::BoxFuture;

use super::broker::Broker;
use super::files::Cursor;
use super::groups::Member;
use crate::api::{Consumer, Event, Fetched, LagGauge, Unread};
use crate::blocking::blocking;
use crate::client::Client;
use crate::error::{Result, TopicsError, out_of_range};
use crate::subscription::Subscription;

pub struct EmbeddedConsumer {
    broker: Arc<Broker>,
    group: String,
    member: Arc<Member>,
    /// The partitions are read in turn.
    cursors: VecDeque<Cursor>,
    /// This is the read of the first cursor. It outlasts a `next` that is cancelled.
    reading: Option<BoxFuture<'static, Result<(Cursor, Fetched)>>>,
    assigned: Vec<TopicPartition>,
    revoked: Vec<TopicPartition>,
    paused: bool,
    max_records: usize,
    /// The value of `auto.offset.reset`, if the operator has set it.
    reset: Option<String>,
}

impl EmbeddedConsumer {
    pub fn join(broker: Arc<Broker>, client: &Client, group: &str, subscription: Subscription) -> Self {
        let member = Arc::new(Member { subscription, wake: Arc::default(), needs_rebalance: AtomicBool::new(true) });
        broker.groups.join(group, member.clone());
        Self {
            broker,
            group: group.into(),
            member,
            cursors: VecDeque::new(),
            reading: None,
            assigned: Vec::new(),
            revoked: Vec::new(),
            paused: false,
            max_records: client.max_poll_records(),
            reset: client.get("auto.offset.reset").map(str::to_ascii_lowercase),
        }
    }

    fn rebalance(&mut self) -> Option<Event> {
        if self.assigned.is_empty() && self.revoked.is_empty() && self.member.needs_rebalance.swap(false, SeqCst) {
            let mut assignment = self.broker.groups.assignment(&self.group, &self.member, &self.broker.list());
            let held = self.cursors.iter().map(|cursor| &cursor.partition.name);
            self.revoked = held.filter(|name| !assignment.remove(name)).cloned().collect();
            // After a release, every member rebalances again, and so does this one.
            if self.revoked.is_empty() {
                self.assigned = self.broker.groups.claim(&self.group, assignment.into_iter());
            }
        }
        if !self.revoked.is_empty() {
            return Some(Event::Revoked { partitions: self.revoked.clone(), lost: false });
        }
        (!self.assigned.is_empty()).then(|| Event::Assigned(self.assigned.clone()))
    }

    fn reset_offset(&self, at: &TopicPartition, bounds: std::ops::Range<i64>) -> Result<i64> {
        match self.reset.as_deref() {
            None | Some("earliest") => Ok(bounds.start),
            Some("latest") => Ok(bounds.end),
            _ => Err(TopicsError::Failed(format!("{at} has no valid offset, and auto.offset.reset is none. Set one"))),
        }
    }

    /// Brings to the front a cursor that has something to read.
    fn find_readable(&mut self) -> Result<bool> {
        for _ in 0..self.cursors.len() {
            let partition = self.cursors[0].partition.clone();
            let offset = self.cursors[0].next_offset;
            let bounds = partition.bounds();
            if offset < bounds.start || offset > bounds.end {
                let name = &partition.name;
                if self.reset.as_ref().is_none_or(|reset| reset == "none") {
                    return Err(out_of_range(name, offset, bounds));
                }
                let new = self.reset_offset(name, bounds.clone())?;
                tracing::warn!("{name} holds the offsets {bounds:?} and not {offset}, so reading goes on at {new}");
                self.cursors[0] = Cursor::new(partition, new);
            }
            if self.cursors[0].next_offset < bounds.end {
                return Ok(true);
            }
            self.cursors.rotate_left(1);
        }
        Ok(false)
    }
}

#[async_trait]
impl Consumer for EmbeddedConsumer {
    async fn next(&mut self) -> Result<Event> {
        loop {
            if let Some(event) = self.rebalance() {
                self.reading = None;
                return Ok(event);
            }
            if self.paused || (self.reading.is_none() && !self.find_readable()?) {
                self.member.wake.notified().await;
                continue;
            }
            let mut cursor = self.cursors[0].clone();
            let max_records = self.max_records;
            let read = move || {
                let mut fetched = Fetched::default();
                cursor.read(&mut fetched, |fetched| fetched.is_full(max_records))?;
                Ok((cursor, fetched))
            };
            let outcome = self.reading.get_or_insert_with(|| Box::pin(blocking(read))).await;
            self.reading = None;
            let (cursor, fetched) = outcome?;
            self.cursors[0] = cursor;
            self.cursors.rotate_left(1);
            if !fetched.batch.is_empty() {
                return Ok(Event::Records(fetched));
            }
        }
    }

    fn topic_id(&self, topic: &str) -> Option<String> {
        self.broker.id(topic)
    }

    fn partition_counts(&self) -> BTreeMap<String, u32> {
        let count = |at: &TopicPartition| Some((at.topic.clone(), self.broker.topic(&at.topic)?.len() as u32));
        self.assigned.iter().filter_map(count).collect()
    }

    async fn assign(&mut self, seeks: &Offsets) -> Result<()> {
        let entries = self.broker.groups.entries(&self.group);
        let new: OffsetChanges =
            self.assigned.iter().filter(|at| !entries.contains_key(at)).map(|at| (at.clone(), None)).collect();
        if !new.is_empty() {
            self.broker.groups.update(&self.group, new, Vec::new()).await?;
        }
        while let Some(at) = self.assigned.last() {
            let partition = self.broker.partition(at)?;
            let known = seeks.get(at).copied().or(entries.get(at).copied().flatten());
            let offset = known.map_or_else(|| self.reset_offset(at, partition.bounds()), Ok)?;
            partition.wake_on_append(&self.member.wake);
            self.cursors.push_back(Cursor::new(partition, offset));
            self.assigned.pop();
        }
        Ok(())
    }

    async fn release(&mut self) -> Result<()> {
        let revoked = std::mem::take(&mut self.revoked);
        self.cursors.retain(|cursor| !revoked.contains(&cursor.partition.name));
        self.broker.groups.release(&self.group, &revoked);
        Ok(())
    }

    async fn set_paused(&mut self, paused: bool) -> Result<()> {
        self.paused = paused;
        Ok(())
    }

    async fn commit(&mut self, offsets: &Offsets) -> Result<()> {
        let set = offsets.iter().map(|(at, &offset)| (at.clone(), Some(offset))).collect();
        self.broker.update_group(&self.group, set, Vec::new()).await
    }

    fn lag_gauge(&self) -> Arc<dyn LagGauge> {
        Arc::new(EmbeddedLag {
            broker: self.broker.clone(),
            group: self.group.clone(),
            skips_to_end: self.reset.as_deref() == Some("latest"),
        })
    }

    async fn close(self: Box<Self>) {}
}

struct EmbeddedLag {
    broker: Arc<Broker>,
    group: String,
    skips_to_end: bool,
}

#[async_trait]
impl LagGauge for EmbeddedLag {
    async fn unread(&self, positions: OffsetChanges) -> Result<Unread> {
        let committed = self.broker.groups.entries(&self.group);
        let lag = |(at, position): (TopicPartition, Option<i64>)| {
            let bounds = self.broker.partition(&at)?.bounds();
            let next = position.or(committed.get(&at).copied().flatten()).or(self.skips_to_end.then_some(bounds.end));
            Ok((at, next.unwrap_or(0).clamp(bounds.start, bounds.end)..bounds.end))
        };
        positions.into_iter().map(lag).collect()
    }
}

impl Drop for EmbeddedConsumer {
    fn drop(&mut self) {
        self.assigned.extend(self.cursors.iter().map(|cursor| cursor.partition.name.clone()));
        self.broker.groups.leave(&self.group, &self.member, &self.assigned);
    }
}
