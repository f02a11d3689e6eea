//! What becomes of bad records: `errors.tolerance`, skipping, the error log, and dead letters.

use ferrule_data::{Failure, Mapped, Stage};
use ferrule_model::Batch;
use ferrule_store::Cause;

use super::letters::LetterWriter;
use super::{Context, Counter, Ending};
use crate::config::keys;

/// Of a cause that is stored, or put in a header.
const MAX_MESSAGE_BYTES: usize = 4096;

pub struct FailurePolicy {
    context: Context,
    tolerant: bool,
    /// Whether every bad record is a dead letter, and not only those that are skipped or replayed.
    keeps_all: bool,
    letters: Option<LetterWriter>,
}

/// The records as they were read, before any converter or transform.
#[derive(Clone, Copy)]
pub struct Read<'a> {
    pub batch: &'a Batch,
    /// A source has none.
    pub offsets: &'a [i64],
    /// Dead letters that are fed to a sink again never fail it.
    pub is_replay: bool,
}

impl FailurePolicy {
    pub async fn new(context: &Context) -> Result<Self, Ending> {
        let tolerant = context.deployment().get("errors.tolerance") == Some("all");
        let keeps_all = keys::dead_letter_topic(context.deployment().config()).is_some();
        let letters = if keeps_all { Some(LetterWriter::start(context).await?) } else { None };
        Ok(Self { context: context.clone(), tolerant, keeps_all, letters })
    }

    /// Whether a source has to keep its next batch as it was read.
    pub fn needs_read(&self) -> bool {
        self.keeps_all || self.context.task.revival.expects(|_| true)
    }

    /// Whether a record that its topic refuses may be one to go on after.
    pub fn may_pass_rejection(&self) -> bool {
        self.tolerant || self.context.task.revival.expects(|stage| stage == Stage::KafkaProduce.name())
    }

    /// Drops all that comes from the first record that fails the task on.
    pub fn limit(&self, flow: &mut Mapped, read: Option<Read<'_>>) {
        self.cut(flow, read, false);
    }

    /// Says whether a record fails the task. Its failure is then the last.
    fn cut(&self, flow: &mut Mapped, read: Option<Read<'_>>, is_final: bool) -> bool {
        flow.failures.sort_by_key(|failure| failure.input);
        flow.failures.dedup_by_key(|failure| failure.input);
        if flow.failures.is_empty() || self.tolerant || read.is_some_and(|read| read.is_replay) {
            return false;
        }
        // A record is skipped only if it can be kept.
        let causes = flow.failures.iter().filter(|_| read.is_some()).map(|failure| cause(&self.context, failure, read));
        let skipped = self.context.task.revival.excuse(causes, is_final);
        let Some(fatal) = flow.failures.get(skipped).map(|failure| failure.input) else { return false };
        flow.cut_before(fatal);
        flow.failures.truncate(skipped + 1);
        true
    }

    /// Limits the flow, counts and logs its failures, and returns once their dead letters are acknowledged. Those need
    /// what was `read`. Gives the failure that ends the task.
    pub async fn settle(&mut self, flow: &mut Mapped, read: Option<Read<'_>>) -> Result<Option<Failure>, Ending> {
        let is_fatal = self.cut(flow, read, true);
        let (failures, context) = (&flow.failures[..], &self.context);
        let (Some(first), deployment) = (failures.first(), context.deployment()) else { return Ok(None) };
        let is_replay = read.is_some_and(|read| read.is_replay);
        let skipped =
            if self.tolerant || is_replay { &[] } else { &failures[..failures.len() - usize::from(is_fatal)] };
        let kept = if self.keeps_all || is_replay { failures } else { skipped };
        if let Some(Read { batch, .. }) = read.filter(|_| !kept.is_empty()) {
            let letters = match &mut self.letters {
                Some(letters) => letters,
                none => none.insert(LetterWriter::start(context).await?),
            };
            let letter = |failure: &Failure| (batch.record(failure.input as usize), cause(context, failure, read));
            letters.write(kept.iter().map(letter).collect()).await?;
        }
        context.monitor().count(Counter::BadRecords, failures.len() as u64);
        let described = |failure, read| describe(&cause(context, failure, read));
        skipped.iter().for_each(|failure| tracing::warn!("skipped as a dead letter: {}", described(failure, read)));
        if deployment.is_set("errors.log.enable") {
            let shown = read.filter(|_| deployment.is_set("errors.log.include.messages"));
            failures.iter().for_each(|failure| tracing::error!("{}", described(failure, shown)));
        } else if self.tolerant {
            tracing::warn!("passed over {} bad records. The first: {}", failures.len(), described(first, read));
        }
        Ok(failures.last().filter(|_| is_fatal).cloned())
    }
}

fn cause(context: &Context, Failure { input, stage, class, message }: &Failure, read: Option<Read<'_>>) -> Cause {
    let mut message = context.deployment().redact(message);
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    let record = read.map(|read| read.batch.record(*input as usize));
    Cause {
        topic: record.map(|record| record.topic().into()).unwrap_or_default(),
        partition: record.and_then(|record| record.partition()),
        offset: read.and_then(|read| read.offsets.get(*input as usize).copied()),
        task: context.task.id as u32,
        stage: stage.name().into(),
        class: class.clone(),
        message,
    }
}

fn describe(Cause { topic, partition, offset, stage, class, message, .. }: &Cause) -> String {
    let place = offset.zip(*partition).map(|(offset, at)| format!("the record at offset {offset} of {topic}-{at}"));
    format!("{} failed at the stage {stage} ({class}): {message}", place.as_deref().unwrap_or("a record"))
}

pub fn ending(context: &Context, failure: &Failure, read: Option<Read<'_>>) -> Ending {
    let cause = cause(context, failure, read);
    let remedy = "No offset has passed it. Mend the cause, or set errors.tolerance=all, and restart the task. \
                  Or skip it, which keeps it as a dead letter";
    Ending::BadRecord(format!("{}\n{remedy}", describe(&cause)), cause.into())
}
