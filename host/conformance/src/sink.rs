//! Checks that a sink can take the same records again, and that it stops when it is told to.

use ferrule_model::Batch;
use ferrule_model::plugin::{Offsets, Origins, Rejection, TopicPartition};
use ferrule_sandbox::{Fault, FlushReason, SinkGuest};

use crate::plugin::TestedPlugin;
use crate::verdict::{Outcome, Verdict, with_stop_timeout};

/// One instance, which reads partition 0 of the samples' topics.
struct Run<'a> {
    guest: SinkGuest,
    batch: &'a Batch,
    partitions: Vec<TopicPartition>,
    current: Offsets,
}

impl<'a> Run<'a> {
    async fn start(tested: &TestedPlugin, batch: &'a Batch) -> Result<Self, Verdict> {
        let mut run = Self::unopened(tested, batch, "first").await?;
        run.guest.open(&run.partitions).await?;
        Ok(run)
    }

    async fn unopened(tested: &TestedPlugin, batch: &'a Batch, topic_id: &str) -> Result<Self, Verdict> {
        let mut guest = SinkGuest::new(tested.instantiate(None).await?)?;
        guest.start(&tested.task_config, "connect-ferrule-check").await?;
        // Each flush of these checks comes just before the sink gives up its partitions.
        guest.control().reason = FlushReason::Ending;
        for topic in &batch.topics {
            guest.subscription().set_identity(topic, Some(format!("ferrule-check-{topic_id}")));
        }
        guest.subscription().set_partition_counts(batch.topics.iter().map(|topic| (topic.clone(), 1)).collect());
        let partitions = batch.topics.iter().map(|topic| TopicPartition { topic: topic.clone(), partition: 0 });
        Ok(Self { guest, batch, partitions: partitions.collect(), current: Offsets::new() })
    }

    async fn put(&mut self) -> Result<Vec<Rejection>, Verdict> {
        let mut batch = self.batch.clone();
        let mut origins = Origins::default();
        for (offset, record) in (0..).zip(&mut batch.records) {
            record.partition = 0;
            origins.push(record.topic, 0, offset);
            self.current.insert(self.partitions[record.topic as usize].clone(), offset + 1);
        }
        Ok(self.guest.put(&mut batch, origins).await?)
    }
}

pub fn require_none_rejected(rejections: &[Rejection]) -> Result<(), Verdict> {
    let Some(Rejection { index, message }) = rejections.first() else { return Ok(()) };
    Err(Verdict::NotRun(format!("it rejects record {index}: {message}. Give records that it takes, with --records")))
}

/// The records come again after a crash before a flush, after a crash before a commit, and after a rebalance.
pub async fn survives_redelivery(tested: &TestedPlugin, batch: &Batch) -> Outcome {
    require_none_rejected(&Run::start(tested, batch).await?.put().await?)?;
    for moment in ["a crash before the flush", "a crash before the commit"] {
        let mut run = Run::start(tested, batch).await?;
        for moment in [moment, "a rebalance"] {
            let again = async {
                if let Some(Rejection { index, message }) = run.put().await?.first() {
                    return Err(Verdict::Failed(format!("it rejects record {index}, which it took before: {message}")));
                }
                run.guest.flush(&run.current).await?;
                run.guest.close(&run.partitions).await?;
                Ok(run.guest.open(&run.partitions).await?)
            };
            again.await.map_err(|verdict| match verdict {
                Verdict::Failed(reason) => Verdict::Failed(format!("after {moment}: {reason}")),
                other => other,
            })?;
        }
    }
    Ok(format!("{} records, after two crashes and two rebalances", batch.len()))
}

pub async fn stops(tested: &TestedPlugin, batch: &Batch) -> Outcome {
    let mut run = Run::start(tested, batch).await?;
    run.put().await?;
    let Run { mut guest, partitions, current, .. } = run;
    let shut_down = async {
        guest.flush(&current).await?;
        guest.close(&partitions).await?;
        guest.stop().await
    };
    with_stop_timeout("flush, close and stop", shut_down).await?;
    Ok("with records to flush".into())
}

/// The earlier checks have flushed records of topics with the same names.
pub async fn starts_a_new_topic_afresh(tested: &TestedPlugin, batch: &Batch) -> Outcome {
    let mut run = Run::unopened(tested, batch, "second").await?;
    match run.guest.open(&run.partitions).await {
        Ok(seeks) => match seeks.iter().find(|(_, offset)| **offset > 0) {
            Some((at, offset)) => Err(Verdict::Failed(format!("it skips to offset {offset} of {at}, which is new"))),
            None => Ok("it skips none of its records".into()),
        },
        Err(Fault::Plugin(error)) => Ok(format!("it stops: {}", error.message)),
        Err(fault) => Err(fault.into()),
    }
}
