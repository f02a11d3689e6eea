//! Follows compacted topics from their start, outside any group, and sees only what is committed.

use std::time::Duration;

use ferrule_model::plugin::{Offsets, TopicPartition};
use rdkafka::Offset;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::tail::{Reader, SharedConsumer, advance};
use crate::api::Fetched;
use crate::blocking::blocking;
use crate::client::Client;
use crate::error::{Result, TopicsError};
use crate::kafka::client::{groupless_config, list_offsets};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// This is longer than a transaction may last.
const LONG_WAIT: Duration = Duration::from_secs(75);
const RECORDS_AT_ONCE: usize = 1000;
const QUEUE_BYTES: usize = 2 << 20;

pub struct Log {
    partitions: Vec<TopicPartition>,
    /// Unlike the reader, this client is told the ends that lie past open transactions.
    offsets_client: SharedConsumer,
    /// In each partition, every record before this offset is applied.
    reached: watch::Receiver<Result<Offsets>>,
    _reader: AbortOnDropHandle<()>,
}

impl Log {
    pub(crate) async fn follow(
        client: Client,
        group: String,
        partitions: Vec<TopicPartition>,
        apply: impl FnMut(&Fetched) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let from = Vec::from_iter(partitions.iter().map(|at| (at.clone(), Offset::Beginning)));
        let reader = blocking(move || {
            let mut config = groupless_config(&client)?;
            config.set("group.id", group).set("isolation.level", "read_uncommitted");
            Reader::open(&client, config, QUEUE_BYTES, &from)
        })
        .await?;
        let offsets_client = reader.offsets_client.clone();
        let (progress, reached) = watch::channel(Ok(Offsets::new()));
        let read = async move {
            let failure = run(reader, apply, &progress).await;
            let _ = progress.send_replace(failure);
        };
        Ok(Self { partitions, offsets_client, reached, _reader: AbortOnDropHandle::new(tokio::spawn(read)) })
    }

    /// Returns once all that was written before this call is applied. Outages and open transactions are waited out.
    pub async fn catch_up(&self, is_wanted: impl Fn(&TopicPartition) -> bool) -> Result<()> {
        let wanted: Vec<_> = self.partitions.iter().filter(|at| is_wanted(at)).cloned().collect();
        let ends = loop {
            let offsets_client = self.offsets_client.clone();
            let wanted = wanted.clone();
            match blocking(move || list_offsets(&offsets_client, &wanted, Offset::End)).await {
                Ok(ends) => break ends,
                Err(error) => tracing::debug!("cannot find the end of a topic yet: {error}"),
            }
            self.reached.borrow().as_ref().map_err(Clone::clone)?;
            tokio::time::sleep(RETRY_PAUSE).await;
        };
        let behind =
            |reached: &Offsets| ends.iter().find(|(at, end)| reached.get(at).unwrap_or(&0) < end).map(|(at, _)| at);
        loop {
            if let Ok(outcome) = tokio::time::timeout(LONG_WAIT, self.wait(|reached| behind(reached).is_none())).await {
                return outcome;
            } else if let Some(at) = self.reached.borrow().as_ref().ok().and_then(behind) {
                tracing::warn!(
                    "still waiting to read {at} to its end. If Kafka is up, a transaction is open there: look for it with kafka-transactions.sh find-hanging"
                );
            }
        }
    }

    /// Resolves when the topics can be read no further.
    pub async fn failure(&self) -> TopicsError {
        self.wait(|_| false).await.expect_err("only an error ends the wait")
    }

    async fn wait(&self, is_enough: impl Fn(&Offsets) -> bool) -> Result<()> {
        let mut reached = self.reached.clone();
        let last = reached.wait_for(|reached| reached.as_ref().map_or(true, &is_enough)).await;
        let last = last.map_err(|_| TopicsError::Failed("the reader has ended".into()))?;
        last.as_ref().map(drop).map_err(Clone::clone)
    }
}

async fn run(
    reader: Reader,
    mut apply: impl FnMut(&Fetched) -> Result<()>,
    progress: &watch::Sender<Result<Offsets>>,
) -> Result<Offsets> {
    loop {
        let (fetched, reached) = reader.next(RECORDS_AT_ONCE).await?;
        apply(&fetched)?;
        progress.send_modify(|known| {
            let Ok(known) = known else { return };
            for (at, offset) in reached {
                advance(known, at, offset);
            }
        });
    }
}
