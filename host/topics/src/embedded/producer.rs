use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use async_trait::async_trait;
use ferrule_model::Batch;
use ferrule_model::batch::{Encoding, Record};
use ferrule_model::plugin::Rejection;
use tokio_util::task::AbortOnDropHandle;

use super::broker::{Broker, Topic};
use super::files::frame;
use super::retention::wait_for_space;
use crate::api::{OnRejection, Producer, Receipt};
use crate::budget::ProducerBudget;
use crate::client::{Client, LastError};
use crate::error::{Result, TopicsError, stopped_producer, too_large};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Records,
    /// Dead letters do not wait at the size cap, or a sink could never free any space.
    DeadLetters,
}

pub struct EmbeddedProducer {
    broker: Arc<Broker>,
    budget: ProducerBudget,
    max_record_bytes: usize,
    ignore_keys: bool,
    /// Records with no key go to one partition for a whole batch.
    batches_sent: usize,
    purpose: Purpose,
    failed: Arc<AtomicBool>,
    last_error: LastError,
}

impl EmbeddedProducer {
    pub fn new(broker: Arc<Broker>, client: &Client, purpose: Purpose) -> Self {
        Self {
            budget: broker.budget.for_producer(client),
            broker,
            max_record_bytes: client.max_record_bytes(),
            ignore_keys: client.get("partitioner.ignore.keys").is_some_and(|value| value.eq_ignore_ascii_case("true")),
            batches_sent: fastrand::u16(..).into(),
            purpose,
            failed: Arc::default(),
            last_error: client.last_error.clone(),
        }
    }

    /// Chooses the partition as Java's client would.
    fn partition(&self, record: Record<'_>, count: usize) -> std::result::Result<usize, String> {
        let key = record.key();
        match record.partition() {
            Some(partition) if partition as usize >= count => Err("the record's partition does not exist".into()),
            Some(partition) => Ok(partition as usize),
            None if count == 1 || key.encoding == Encoding::Null || self.ignore_keys => Ok(self.batches_sent % count),
            None => Ok((murmur2::murmur2(key.bytes, murmur2::KAFKA_SEED) & 0x7fff_ffff) as usize % count),
        }
    }
}

#[async_trait]
impl Producer for EmbeddedProducer {
    async fn send(&mut self, batch: &Batch, on_rejection: OnRejection) -> Result<(Receipt, Vec<Rejection>)> {
        let reservation = self.budget.reserve(batch.weight()).await;
        if self.purpose == Purpose::Records {
            wait_for_space(&self.broker, &self.last_error).await?;
        }
        if self.failed.load(Relaxed) {
            return Err(stopped_producer());
        }
        self.batches_sent += 1;
        let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        let mut topics: Vec<Option<Topic>> = vec![None; batch.topics.len()];
        let mut bodies = BTreeMap::<(usize, usize), (Vec<u8>, u32)>::new();
        let mut rejections = Vec::new();
        let mut places = Vec::new();
        for (index, record) in (0..).zip(batch.iter()) {
            let topic_index = record.descriptor.topic as usize;
            let partitions = match &mut topics[topic_index] {
                Some(topic) => Ok(topic.len()),
                none => match self.broker.create_if_missing(record.topic()).await {
                    Err(TopicsError::Invalid(reason)) => Err(reason),
                    topic => Ok(none.insert(topic?).len()),
                },
            };
            let added = partitions.and_then(|count| self.partition(record, count)).and_then(|partition| {
                let (body, count) = bodies.entry((topic_index, partition)).or_default();
                let start = body.len();
                frame::encode(record, now_ms, body);
                if body.len() - start > self.max_record_bytes {
                    body.truncate(start);
                    return Err(too_large(self.max_record_bytes));
                }
                if self.purpose == Purpose::DeadLetters {
                    places.push(((topic_index, partition), *count));
                }
                *count += 1;
                Ok(())
            });
            if let Err(message) = added {
                rejections.push(Rejection { index, message });
            }
            if on_rejection == OnRejection::Stop && !rejections.is_empty() {
                break;
            }
        }
        let answers: Vec<_> = (bodies.into_iter())
            .filter_map(|((topic, at), (body, count))| {
                Some(((topic, at), topics[topic].as_ref()?[at].append(body, count, &self.failed, &self.broker.writers)))
            })
            .collect();
        // This runs as a task, so that the budget is freed even while nobody awaits the receipt.
        let delivered = AbortOnDropHandle::new(tokio::spawn(async move {
            let _reservation = reservation;
            let mut firsts = BTreeMap::new();
            for (at, answer) in answers {
                firsts.insert(at, answer.await.map_err(|_| stopped_producer())??);
            }
            Ok(places.into_iter().map(|(at, index)| (at.1 as i32, firsts[&at] + i64::from(index))).collect())
        }));
        Ok((Box::pin(async { delivered.await.map_err(|_| stopped_producer())? }), rejections))
    }
}
