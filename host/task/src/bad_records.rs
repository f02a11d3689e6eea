//! What becomes of bad records: `errors.tolerance`, skips, the error log, and dead letters.

use std::sync::Arc;

use ferrule_config::keys;
use ferrule_data::{Failure, Stage, StageOutput};
use ferrule_model::Batch;
use ferrule_store::Cause;

use crate::context::Context;
use crate::dead_letters::DeadLetterWriter;
use crate::error::TaskError;
use crate::monitor::Counter;

/// An error message is cut to this size before it is stored or put in a header.
const MAX_MESSAGE_BYTES: usize = 4096;

/// A batch as it was read, before any converter or transform.
#[derive(Clone, Copy)]
pub struct Original<'a> {
    pub batch: &'a Batch,
    /// A source's records have no offsets.
    pub offsets: &'a [i64],
    /// Dead letters that are replayed never fail the task.
    pub is_replay: bool,
}

/// A converted and transformed batch, without the records that must not be written.
pub struct WritableBatch {
    pub flow: StageOutput,
    /// The records from this input on were dropped, because it fails the task.
    cut_at: Option<u32>,
}

pub struct BadRecords {
    context: Arc<Context>,
    tolerates_all: bool,
    /// Without a configured topic, only skipped and replayed records become dead letters.
    has_dead_letter_topic: bool,
    writer: Option<DeadLetterWriter>,
}

impl BadRecords {
    pub async fn start(context: &Arc<Context>) -> Result<Self, TaskError> {
        let tolerates_all = context.pipeline.get("errors.tolerance") == Some("all");
        let has_dead_letter_topic = keys::configured_dead_letter_topic(context.pipeline.config()).is_some();
        let writer = if has_dead_letter_topic { Some(DeadLetterWriter::start(context).await?) } else { None };
        Ok(Self { context: context.clone(), tolerates_all, has_dead_letter_topic, writer })
    }

    /// Whether a source must keep its next batch as it was read, for dead letters.
    pub fn needs_original(&self) -> bool {
        self.has_dead_letter_topic || self.context.skips.is_pending(|_| true)
    }

    /// Whether the task might go on after a record that its topic refuses.
    pub fn may_survive_rejection(&self) -> bool {
        self.tolerates_all || self.context.skips.is_pending(|stage| stage == Stage::KafkaProduce.name())
    }

    fn is_tolerant(&self, original: Option<Original<'_>>) -> bool {
        self.tolerates_all || original.is_some_and(|original| original.is_replay)
    }

    /// A record can be skipped only if its original is there to become a dead letter.
    fn skip_candidates(&self, failures: &[Failure], original: Option<Original<'_>>) -> impl Iterator<Item = Cause> {
        let failures = if original.is_some() { failures } else { &[] };
        failures.iter().map(move |failure| cause(&self.context, failure, original))
    }

    /// Drops the first record that would fail the task, and all after it. Call this before writing the batch.
    pub fn cut_at_fatal(&self, mut flow: StageOutput, original: Option<Original<'_>>) -> WritableBatch {
        sort_failures(&mut flow);
        let mut cut_at = None;
        if !flow.failures.is_empty() && !self.is_tolerant(original) {
            let skipped = self.context.skips.count_skippable(self.skip_candidates(&flow.failures, original));
            cut_at = flow.failures.get(skipped).map(|failure| failure.input);
            cut_at_failure(&mut flow, skipped);
        }
        WritableBatch { flow, cut_at }
    }

    /// Writes the dead letters of a batch that has been written, and counts and logs its bad records. Returns the one
    /// that fails the task, if any does.
    pub async fn handle(
        &mut self,
        WritableBatch { flow, cut_at }: &mut WritableBatch,
        original: Option<Original<'_>>,
    ) -> Result<Option<Failure>, TaskError> {
        if flow.failures.is_empty() {
            return Ok(None);
        }
        sort_failures(flow);
        let mut skipped = 0;
        let mut fatal = None;
        if !self.is_tolerant(original) {
            // A skip that has arrived since the cut is too late, since the records after its own were not written.
            let before_cut = flow.failures.partition_point(|failure| cut_at.is_none_or(|cut| failure.input < cut));
            skipped = self.context.skips.use_for(self.skip_candidates(&flow.failures[..before_cut], original));
            fatal = flow.failures.get(skipped).cloned();
            cut_at_failure(flow, skipped);
        }
        if let Some(original) = original {
            let count = if self.has_dead_letter_topic || original.is_replay { flow.failures.len() } else { skipped };
            self.write_dead_letters(&flow.failures[..count], original).await?;
        }
        self.context.monitor.count(Counter::BadRecords, flow.failures.len() as u64);
        self.log(&flow.failures, skipped, original);
        Ok(fatal)
    }

    async fn write_dead_letters(&mut self, failures: &[Failure], original: Original<'_>) -> Result<(), TaskError> {
        if failures.is_empty() {
            return Ok(());
        }
        let context = &self.context;
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(DeadLetterWriter::start(context).await?),
        };
        let letter = |failure: &Failure| {
            (original.batch.record(failure.input as usize), cause(context, failure, Some(original)))
        };
        writer.write(failures.iter().map(letter).collect()).await
    }

    fn log(&self, failures: &[Failure], skipped: usize, original: Option<Original<'_>>) {
        let pipeline = &self.context.pipeline;
        let described = |failure, original| describe(&cause(&self.context, failure, original));
        for failure in &failures[..skipped] {
            tracing::warn!("skipped as a dead letter: {}", described(failure, original));
        }
        if pipeline.is_true("errors.log.enable") {
            let shown = original.filter(|_| pipeline.is_true("errors.log.include.messages"));
            for failure in failures {
                tracing::error!("{}", described(failure, shown));
            }
        } else if self.tolerates_all {
            let first = described(&failures[0], original);
            tracing::warn!("passed over {} bad records. The first: {first}", failures.len());
        }
    }
}

/// Leaves one failure for each bad record, in the order of the records.
fn sort_failures(flow: &mut StageOutput) {
    flow.failures.sort_by_key(|failure| failure.input);
    flow.failures.dedup_by_key(|failure| failure.input);
}

/// Makes the failure at `index` the last, if there is one, and drops the records from its own on.
fn cut_at_failure(flow: &mut StageOutput, index: usize) {
    if let Some(failure) = flow.failures.get(index) {
        flow.cut_before(failure.input);
        flow.failures.truncate(index + 1);
    }
}

fn cause(context: &Context, failure: &Failure, original: Option<Original<'_>>) -> Cause {
    let input = failure.input as usize;
    let record = original.map(|original| original.batch.record(input));
    let mut message = context.pipeline.redact(&failure.message);
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    Cause {
        topic: record.map(|record| record.topic().into()).unwrap_or_default(),
        partition: record.and_then(|record| record.partition()),
        offset: original.and_then(|original| original.offsets.get(input).copied()),
        task: context.id as u32,
        stage: failure.stage.name().into(),
        class: failure.class.clone(),
        message,
    }
}

fn describe(Cause { topic, partition, offset, stage, class, message, .. }: &Cause) -> String {
    let record = match (partition, offset) {
        (Some(partition), Some(offset)) => format!("the record at offset {offset} of {topic}-{partition}"),
        _ => "a record".into(),
    };
    format!("{record} failed at the stage {stage} ({class}): {message}")
}

/// Makes the error with which a bad record fails the task.
pub fn task_error(context: &Context, failure: &Failure, original: Option<Original<'_>>) -> TaskError {
    let cause = cause(context, failure, original);
    let remedy = "No offset has passed it. Fix the cause, or set errors.tolerance=all, and restart the task. \
                  Or skip it, which keeps it as a dead letter";
    TaskError::BadRecord(format!("{}\n{remedy}", describe(&cause)), cause.into())
}
