//! What one stage of a task makes of a batch.

use ferrule_model::Batch;

/// Where a record failed, in Connect's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    KeyConverter,
    ValueConverter,
    HeaderConverter,
    TaskPut,
    KafkaProduce,
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Self::KeyConverter => "KEY_CONVERTER",
            Self::ValueConverter => "VALUE_CONVERTER",
            Self::HeaderConverter => "HEADER_CONVERTER",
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

#[derive(Debug, Default)]
pub struct Mapped {
    pub batch: Batch,
    /// For each record, the index of the input that it came from. Never decreasing.
    pub inputs: Vec<u32>,
    /// In the order of their inputs.
    pub failures: Vec<Failure>,
    /// How many values were changed to fit, as Connect changes them without a word.
    pub altered: u64,
}

impl Mapped {
    pub fn topics_in_use(&self) -> Vec<String> {
        let mut used = vec![false; self.batch.topics.len()];
        self.batch.records.iter().for_each(|record| used[record.topic as usize] = true);
        self.batch.topics.iter().zip(used).filter(|(_, used)| *used).map(|(topic, _)| topic.clone()).collect()
    }

    /// Drops the records that came from `input` and later ones.
    pub fn cut_before(&mut self, input: u32) {
        let keep = self.inputs.partition_point(|&from| from < input);
        self.inputs.truncate(keep);
        self.batch.records.truncate(keep);
    }
}
