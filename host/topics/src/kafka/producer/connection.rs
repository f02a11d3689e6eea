//! An open producer client, with what it knows of its topics.

use std::sync::Arc;
use std::time::Duration;

use ferrule_model::Batch;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::in_flight::Outcome;
use super::native::ProducerClient;
use super::topic_limits::{KnownTopics, Limits, missing_topic};
use crate::blocking::blocking;
use crate::error::{Result, stopped_producer};
use crate::kafka::client::BlockingDrop;
use crate::subscription::check_topic_name;

const LOOKUP_PAUSES: std::ops::RangeInclusive<Duration> = Duration::from_millis(10)..=Duration::from_secs(1);
const PARTITION_PAUSE: Duration = Duration::from_millis(100);
/// A broker that creates topics on first use has done so by then, and a healthy one has acknowledged a record.
const OVERDUE: Duration = Duration::from_secs(3);

pub struct Connection {
    producer: BlockingDrop<ProducerClient>,
    known_topics: KnownTopics,
}

/// Lists the topics that the batch has records for. A name that no topic can have is left out.
pub fn topics_in_use(batch: &Batch) -> Vec<String> {
    let mut is_used = vec![false; batch.topics.len()];
    for record in &batch.records {
        is_used[record.topic as usize] = true;
    }
    let used = batch.topics.iter().zip(is_used).filter(|(topic, is_used)| *is_used && check_topic_name(topic).is_ok());
    let mut topics = Vec::from_iter(used.map(|(topic, _)| topic.clone()));
    topics.sort_unstable();
    topics.dedup();
    topics
}

impl Connection {
    pub fn new(producer: ProducerClient, known_topics: KnownTopics) -> Self {
        Self { producer: BlockingDrop::new(producer), known_topics }
    }

    pub fn producer(&self) -> &ProducerClient {
        &self.producer
    }

    /// The limits are in the order of the batch's topics.
    pub fn limits(&self, batch: &Batch) -> Vec<Limits> {
        batch.topics.iter().map(|topic| self.known_topics.limits(topic).unwrap_or_default()).collect()
    }

    pub fn unknown_among(&self, topics: &[String]) -> Vec<String> {
        topics.iter().filter(|topic| self.known_topics.limits(topic).is_none()).cloned().collect()
    }

    /// Returns once the topics exist and their limits are known. Outages are waited out.
    pub async fn look_up(self: &Arc<Self>, mut topics: Vec<String>) -> Result<()> {
        let context = self.producer.context();
        let mut pause = *LOOKUP_PAUSES.start();
        let mut warn_at = Some(Instant::now() + OVERDUE);
        while !topics.is_empty() {
            let connection = self.clone();
            let asked = topics.clone();
            let cause =
                match blocking(move || connection.known_topics.look_up(connection.producer.client(), &asked)).await {
                    Ok(missing) => {
                        topics = missing;
                        let Some(topic) = topics.first() else { break };
                        missing_topic(topic)
                    }
                    Err(error) => {
                        context.check_login()?;
                        context.last_error().unwrap_or_else(|| error.to_string())
                    }
                };
            context.set_last_error(&cause);
            if warn_at.take_if(|at| *at <= Instant::now()).is_some() {
                tracing::warn!("waiting: {cause}");
            }
            sleep(pause).await;
            pause = (pause * 3 / 2).min(*LOOKUP_PAUSES.end());
        }
        Ok(())
    }

    /// The client refuses a partition that it has not heard of, so it is given time to learn of one that was just added.
    pub async fn learn_partitions(self: &Arc<Self>, batch: &Batch) -> Result<()> {
        let mut highest = vec![0; batch.topics.len()];
        for record in batch.records.iter().filter(|record| record.partition > 0) {
            let of_topic = &mut highest[record.topic as usize];
            *of_topic = record.partition.max(*of_topic);
        }
        let deadline = Instant::now() + OVERDUE;
        for (topic, partition) in batch.topics.iter().zip(highest).filter(|(_, partition)| *partition > 0) {
            while self.known_topics.lacks_partition(topic, partition) {
                let connection = self.clone();
                let asked = topic.clone();
                let counting = move || connection.known_topics.count_partitions(connection.producer.client(), &asked);
                match blocking(counting).await {
                    Ok(()) if Instant::now() >= deadline || !self.known_topics.lacks_partition(topic, partition) => {
                        break;
                    }
                    Ok(()) => {}
                    // An outage must not make a bad record.
                    Err(error) => {
                        self.producer.context().check_login()?;
                        self.producer.context().set_last_error(&error.to_string());
                    }
                }
                sleep(PARTITION_PAUSE).await;
            }
        }
        Ok(())
    }

    /// Waits for the outcome of queued records, and meanwhile looks for the cause of a delay among their topics.
    pub fn outcome(
        self: &Arc<Self>,
        report: oneshot::Receiver<Outcome>,
        topics: Vec<String>,
    ) -> impl Future<Output = Outcome> + use<> {
        // A receipt must not keep the client of a producer that is gone, or its records would still be sent.
        let connection = Arc::downgrade(self);
        let watch = async move {
            loop {
                sleep(OVERDUE).await;
                let Some(connection) = connection.upgrade() else { return stopped_producer() };
                let topics = topics.clone();
                if let Err(error) = blocking(move || connection.explain_delay(&topics)).await {
                    return error;
                }
            }
        };
        async move {
            tokio::select! {
                biased;
                outcome = report => outcome.unwrap_or_else(|_| Err(stopped_producer().into())),
                error = watch => Err(error.into()),
            }
        }
    }

    /// This call blocks.
    fn explain_delay(&self, topics: &[String]) -> Result<()> {
        let deleted = self.known_topics.find_deleted(self.producer.client(), topics);
        match &deleted {
            Ok(Some(topic)) => self.producer.context().set_last_error(&missing_topic(topic)),
            Ok(None) => {}
            Err(error) => self.producer.in_flight().abandon(error),
        }
        deleted.map(drop)
    }

    /// Serves delivery reports. Once the connection has been idle for `idle_limit`, it takes it out of `slot` and ends.
    pub async fn serve_reports(self: Arc<Self>, slot: Arc<Mutex<Option<Arc<Self>>>>, idle_limit: Duration) {
        let producer = self.producer();
        let context = producer.context();
        loop {
            if tokio::time::timeout(idle_limit, producer.has_event()).await.is_err() {
                // A send holds a third handle until its batch is in flight.
                let is_unused = |_: &mut Arc<Self>| Arc::strong_count(&self) == 2 && producer.in_flight().is_idle();
                if slot.lock().take_if(is_unused).is_some() {
                    return;
                }
            }
            producer.serve_event();
            if let Err(refusal) = context.check_login() {
                producer.in_flight().abandon(&refusal);
            }
        }
    }
}
