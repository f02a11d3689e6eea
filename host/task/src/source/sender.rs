//! The middle part of the source loop, which transforms, converts and sends.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_config::TopicRules;
use ferrule_config::keys::OFFSETS_TOPIC;
use ferrule_data::converters::Direction;
use ferrule_data::{Failure, Stage, StageOutput};
use ferrule_model::Batch;
use ferrule_model::plugin::Checkpoint;
use ferrule_sandbox::{Fault, Polled};
use ferrule_topics::{OnRejection, Producer, Receipt, check_topic_name};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::deliveries;
use crate::backoff::Backoff;
use crate::bad_records::{BadRecords, Original};
use crate::bottleneck::Spent;
use crate::checkpoints::{self, MAX_CHECKPOINT_BYTES};
use crate::context::Context;
use crate::convert::Conversion;
use crate::error::{ConvertError, TaskError};
use crate::monitor::{Counter, Wait};
use crate::transforms::TransformChain;

/// Beyond this many, the list of created topics is cleared, and each topic is looked up again.
const MAX_CREATED_TOPICS: usize = 100_000;

#[derive(Default)]
pub struct SentBatch {
    /// There is no receipt if there is nothing to wait for.
    pub receipt: Option<Receipt>,
    pub records: u64,
    pub topics: Vec<String>,
    pub checkpoints: Vec<Checkpoint>,
    /// This bad record fails the task. No checkpoint after it may be stored.
    pub fatal: Option<Failure>,
    /// How many polled batches have their last checkpoint in this one.
    pub completed_batches: u64,
    /// This counts the checkpoints against [`MAX_CHECKPOINT_BYTES`] until the batch is dropped.
    pub _memory: Option<OwnedSemaphorePermit>,
}

pub struct Sender {
    context: Arc<Context>,
    conversion: Conversion,
    transforms: TransformChain,
    bad_records: BadRecords,
    topic_rules: Option<TopicRules>,
    created_topics: HashSet<String>,
    checkpoint_memory: Arc<Semaphore>,
}

impl Sender {
    pub async fn start(context: &Arc<Context>) -> Result<Self, TaskError> {
        let worker = &context.env.config;
        let config = context.pipeline.config();
        let topic_rules = if worker.topic_creation { TopicRules::new(config) } else { Ok(None) };
        context.monitor.in_flight.store(0, Relaxed);
        Ok(Self {
            context: context.clone(),
            conversion: Conversion::for_task(context).await?,
            transforms: TransformChain::for_task(context).await?,
            bad_records: BadRecords::start(context).await?,
            topic_rules: topic_rules.map_err(|problem| TaskError::Fatal(problem.message))?,
            created_topics: HashSet::new(),
            checkpoint_memory: Semaphore::new(MAX_CHECKPOINT_BYTES).into(),
        })
    }

    /// Sends without transactions. The producer is returned because it must live until its receipts have resolved.
    pub async fn run(
        mut self,
        mut producer: Box<dyn Producer>,
        mut from_poller: mpsc::Receiver<Polled>,
        to_committer: mpsc::Sender<Result<SentBatch, TaskError>>,
    ) -> Box<dyn Producer> {
        let monitor = self.context.monitor.clone();
        let send_all = async {
            while let Some(polled) = self.receive(&mut from_poller).await? {
                let sent = self.send(polled, &mut *producer).await?;
                let is_last = sent.fatal.is_some();
                if to_committer.send(Ok(sent)).await.is_err() || is_last {
                    break;
                }
            }
            Ok(())
        };
        if let Err(error) = monitor.count_cpu(send_all).await {
            let _ = to_committer.send(Err(error)).await;
        }
        producer
    }

    /// Returns `None` once the poller has ended. This is safe to cancel.
    pub async fn receive(&mut self, from_poller: &mut mpsc::Receiver<Polled>) -> Result<Option<Polled>, TaskError> {
        tokio::select! {
            error = self.transforms.side_input_error() => Err(error),
            polled = from_poller.recv() => Ok(polled),
        }
    }

    pub async fn send(&mut self, polled: Polled, producer: &mut dyn Producer) -> Result<SentBatch, TaskError> {
        let Polled { batch, mut checkpoints } = polled;
        let on_rejection =
            if self.bad_records.may_survive_rejection() { OnRejection::Continue } else { OnRejection::Stop };
        let bytes = checkpoints::normalize(&mut checkpoints)
            .map_err(|reason| Fault::Breach(format!("bad checkpoint: {reason}")))?;
        let memory = self.checkpoint_memory.clone().acquire_many_owned(bytes.min(MAX_CHECKPOINT_BYTES) as u32).await;
        let mut sent = SentBatch { checkpoints, _memory: memory.ok(), ..SentBatch::default() };
        self.context.monitor.count(Counter::RecordsRead, batch.len() as u64);

        let mut flow = StageOutput::from(batch);
        let monitor = self.context.monitor.clone();
        let converting = monitor.time.on(Spent::Conversion);
        let untransformed = self.transforms.apply_keeping_input(&mut flow, &[]).await?;
        let converted = self.convert(&flow.batch).await?;
        drop(converting);
        let polled = untransformed.unwrap_or_else(|| std::mem::take(&mut flow.batch));
        let kept = self.bad_records.needs_original().then_some(polled);
        flow.follow_with(converted);
        self.context.monitor.count_altered(flow.altered);

        let original = kept.as_ref().map(|batch| Original { batch, offsets: &[], is_replay: false });
        let mut writable = self.bad_records.cut_at_fatal(flow, original);
        sent.topics = writable.flow.topics_in_use();
        if !writable.flow.batch.is_empty() {
            self.check_topics(&sent.topics)?;
            self.create_topics(&sent.topics).await?;
            let (mut receipt, records) = produce(&self.context, producer, &mut writable.flow, on_rejection).await?;
            if self.context.deliveries.are_wanted() {
                receipt =
                    deliveries::reporting(receipt, &writable.flow, &sent.checkpoints, self.context.deliveries.clone());
            }
            sent.receipt = Some(receipt);
            sent.records = records;
        }
        sent.fatal = self.bad_records.handle(&mut writable, original).await?;
        sent.completed_batches = u64::from(!sent.checkpoints.is_empty() && sent.fatal.is_none());
        Ok(sent)
    }

    /// Retries for as long as Schema Registry is down.
    async fn convert(&mut self, batch: &Batch) -> Result<StageOutput, TaskError> {
        let mut backoff = Backoff::default();
        loop {
            match self.conversion.apply(Direction::ToTopic, batch).await {
                Ok(converted) => return Ok(converted),
                Err(ConvertError::Outage(cause)) => {
                    self.context.back_off(Wait::SchemaRegistry, &mut backoff, cause).await?
                }
                Err(ConvertError::Task(error)) => return Err(error),
            }
        }
    }

    /// A plugin that could write to the cluster's own topics could give itself any config, and so any grant.
    fn check_topics(&self, topics: &[String]) -> Result<(), TaskError> {
        let Some(cluster) = &self.context.env.config.cluster else { return Ok(()) };
        let offsets_topic = self.context.pipeline.get(OFFSETS_TOPIC);
        match topics.iter().find(|topic| cluster.is_storage_topic(topic) || offsets_topic == Some(topic.as_str())) {
            Some(topic) => Err(TaskError::Fatal(format!(
                "a source may not produce to {topic}, which is one of the cluster's own. Name another topic"
            ))),
            None => Ok(()),
        }
    }

    /// A name that no topic can have is left to the producer, which rejects its records.
    async fn create_topics(&mut self, topics: &[String]) -> Result<(), TaskError> {
        let Some(rules) = &self.topic_rules else { return Ok(()) };
        if self.created_topics.len() > MAX_CREATED_TOPICS {
            self.created_topics.clear();
        }
        for topic in topics {
            if !self.created_topics.contains(topic) && check_topic_name(topic).is_ok() {
                self.context.create_topic(rules.topic(topic), "adminclient").await?;
                self.created_topics.insert(topic.clone());
            }
        }
        Ok(())
    }
}

/// Returns the receipt, and how many records were queued. Those that the producer rejects become failures of `flow`.
async fn produce(
    context: &Context,
    producer: &mut dyn Producer,
    flow: &mut StageOutput,
    on_rejection: OnRejection,
) -> Result<(Receipt, u64), TaskError> {
    let offered = flow.batch.len() as u64;
    context.monitor.in_flight.fetch_add(offered, Relaxed);
    context.confirm_ownership().await;
    let sending =
        context.monitor.time.split(Spent::Conversion, Spent::Topics, producer.send(&flow.batch, on_rejection));
    let result = context.monitor.during(Wait::Topic, sending).await;
    let (receipt, rejections) = result.map_err(TaskError::from_write)?;
    let queued = match rejections.first() {
        Some(first) if on_rejection == OnRejection::Stop => first.index.into(),
        _ => offered - rejections.len() as u64,
    };
    context.monitor.in_flight.fetch_sub(offered - queued, Relaxed);
    flow.reject(rejections, Stage::KafkaProduce, "producer");
    Ok((receipt, queued))
}
