//! What one stage of a task makes of a batch.

use ferrule_model::Batch;
use ferrule_model::plugin::Rejection;

/// Where a record failed, in Connect's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    KeyConverter,
    ValueConverter,
    HeaderConverter,
    Transformation,
    TaskPut,
    KafkaProduce,
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Self::KeyConverter => "KEY_CONVERTER",
            Self::ValueConverter => "VALUE_CONVERTER",
            Self::HeaderConverter => "HEADER_CONVERTER",
            Self::Transformation => "TRANSFORMATION",
            Self::TaskPut => "TASK_PUT",
            Self::KafkaProduce => "KAFKA_PRODUCE",
        }
    }
}

/// A record that a stage could not handle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// An index into the stage's input.
    pub input: u32,
    pub stage: Stage,
    /// The converter, transform or connector that failed.
    pub class: String,
    pub message: String,
}

/// The records that a stage has made, and those that it has failed on.
#[derive(Debug, Default)]
pub struct StageOutput {
    pub batch: Batch,
    /// For each record, the index of the input that it came from. The indices never decrease.
    pub inputs: Vec<u32>,
    pub failures: Vec<Failure>,
    /// How many values were changed to fit, which only `errors.strict=false` allows.
    pub altered: u64,
}

impl From<Batch> for StageOutput {
    fn from(batch: Batch) -> Self {
        Self { inputs: (0..batch.len() as u32).collect(), batch, ..Self::default() }
    }
}

impl StageOutput {
    /// Replaces the records with what the next stage made of them. Indices still refer to the first stage's input.
    pub fn follow_with(&mut self, mut next: Self) {
        let failed = next.failures.iter_mut().map(|failure| &mut failure.input);
        for input in next.inputs.iter_mut().chain(failed) {
            *input = self.inputs[*input as usize];
        }
        self.batch = next.batch;
        self.inputs = next.inputs;
        self.failures.append(&mut next.failures);
        self.altered += next.altered;
    }

    /// Adds failures for the records that a sink or a producer has rejected.
    pub fn reject(&mut self, rejections: Vec<Rejection>, stage: Stage, class: &str) {
        let failure = |Rejection { index, message }| Failure {
            input: self.inputs[index as usize],
            stage,
            class: class.into(),
            message,
        };
        self.failures.extend(rejections.into_iter().map(failure));
    }

    /// Counts how many of the first `inputs` inputs have neither an output nor a failure.
    pub fn filtered(&self, inputs: usize) -> u64 {
        let mut accounted = vec![false; inputs];
        let known = self.inputs.iter().copied().chain(self.failures.iter().map(|failure| failure.input));
        for input in known.filter(|&input| (input as usize) < inputs) {
            accounted[input as usize] = true;
        }
        accounted.into_iter().filter(|accounted| !accounted).count() as u64
    }

    pub fn topics_in_use(&self) -> Vec<String> {
        let mut used = vec![false; self.batch.topics.len()];
        for record in &self.batch.records {
            used[record.topic as usize] = true;
        }
        self.batch.topics.iter().zip(used).filter(|(_, used)| *used).map(|(topic, _)| topic.clone()).collect()
    }

    /// Drops the records that came from `input` and later ones.
    pub fn cut_before(&mut self, input: u32) {
        let keep = self.inputs.partition_point(|&from| from < input);
        self.inputs.truncate(keep);
        self.batch.records.truncate(keep);
    }
}
