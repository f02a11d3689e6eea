//! What becomes of bad records: `errors.tolerance`, the error log, and dead letters.

use ferrule_data::{Failure, Mapped};
use ferrule_model::Batch;
use ferrule_store::Cause;

use super::letters::LetterWriter;
use super::{Context, Counter, Ending};

/// Of a cause that is stored, or put in a header.
const MAX_MESSAGE_BYTES: usize = 4096;

pub struct FailurePolicy {
    context: Context,
    pub tolerant: bool,
    letters: Option<LetterWriter>,
}

/// The records as they were read, before any converter or transform.
#[derive(Clone, Copy)]
pub struct Read<'a> {
    pub batch: &'a Batch,
    /// A source has none.
    pub offsets: &'a [i64],
}

impl FailurePolicy {
    pub async fn new(context: &Context) -> Result<Self, Ending> {
        let tolerant = context.deployment().get("errors.tolerance") == Some("all");
        Ok(Self { context: context.clone(), tolerant, letters: LetterWriter::start(context).await? })
    }

    pub fn has_dead_letters(&self) -> bool {
        self.letters.is_some()
    }

    /// Counts and logs the failures, and returns once their dead letters are acknowledged. Those need what was `read`.
    pub async fn report(&mut self, failures: &[Failure], read: Option<Read<'_>>) -> Result<(), Ending> {
        let (Some(first), deployment) = (failures.first(), self.context.deployment()) else { return Ok(()) };
        if let (Some(letters), Some(Read { batch, offsets })) = (&mut self.letters, read) {
            let with_cause = |Failure { input, stage, class, message }: &Failure| {
                let (record, offset) = (batch.record(*input as usize), offsets.get(*input as usize).copied());
                let mut message = deployment.redact(message);
                message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
                let (topic, task) = (record.topic().into(), self.context.task.id as u32);
                (
                    record,
                    Cause {
                        topic,
                        partition: record.partition(),
                        offset,
                        task,
                        stage: stage.name().into(),
                        class: class.clone(),
                        message,
                    },
                )
            };
            letters.write(failures.iter().map(with_cause).collect()).await?;
        }
        self.context.monitor().count(Counter::BadRecords, failures.len() as u64);
        if deployment.is_set("errors.log.enable") {
            let shown = read.filter(|_| deployment.is_set("errors.log.include.messages"));
            failures.iter().for_each(|failure| tracing::error!("{}", describe(failure, shown)));
        } else if self.tolerant {
            tracing::warn!("passed over {} bad records. The first: {}", failures.len(), describe(first, read));
        }
        Ok(())
    }
}

/// Unless failures are tolerated, drops all that comes from the first failed record on, and returns that failure.
pub fn limit(flow: &mut Mapped, tolerant: bool) -> Option<Failure> {
    flow.failures.sort_by_key(|failure| failure.input);
    flow.failures.dedup_by_key(|failure| failure.input);
    let first = flow.failures.first().filter(|_| !tolerant).cloned()?;
    flow.cut_before(first.input);
    flow.failures.truncate(1);
    Some(first)
}

fn describe(Failure { input, stage, class, message }: &Failure, read: Option<Read<'_>>) -> String {
    let place = read.and_then(|Read { batch, offsets }| {
        let (record, offset) = (batch.record(*input as usize), offsets.get(*input as usize)?);
        Some(format!("the record at offset {offset} of {}-{}", record.topic(), record.descriptor.partition))
    });
    format!("{} failed at the stage {} ({class}): {message}", place.as_deref().unwrap_or("a record"), stage.name())
}

pub fn ending(failure: &Failure, read: Option<Read<'_>>) -> Ending {
    let remedy = "No offset has passed it. Mend the cause, or set errors.tolerance=all, and restart the task";
    Ending::Fail(format!("{}\n{remedy}", describe(failure, read)))
}
