//! Takes a source's records the way that its task and the sink's would, but through no topic.

use ferrule_config::keys;
use ferrule_control::now_ms;
use ferrule_data::converters::Direction;
use ferrule_data::{Failure, StageOutput};
use ferrule_model::Batch;
use ferrule_model::plugin::Origins;
use ferrule_model::verification::{Finding, Keys, Verdict};
use ferrule_sandbox::{RowCheckerGuest, RowReaderGuest};
use ferrule_task::{Conversion, TransformChain};
use ferrule_topics::Subscription;

use super::run::{Outcome, Run, Stop};

/// What a topic would add to a record.
#[derive(Clone, Copy)]
pub struct Placement {
    pub partition: i32,
    pub first_offset: i64,
    pub timestamp: i64,
}

impl Placement {
    /// It differs from `now` in each member, and in every part of its date.
    pub const ELSEWHERE: Self = Self { partition: 1, first_offset: 1 << 40, timestamp: 981_173_106_007 };

    pub fn now() -> Self {
        Self { partition: 0, first_offset: 0, timestamp: now_ms() }
    }
}

pub struct SourceSide {
    pub reader: RowReaderGuest,
    transforms: TransformChain,
    conversion: Conversion,
}

pub struct SinkSide {
    pub checker: RowCheckerGuest,
    pub subscription: Subscription,
    conversion: Conversion,
    transforms: TransformChain,
}

pub fn describe(Failure { stage, class, message, .. }: &Failure) -> String {
    format!("{} ({class}): {message}", stage.name())
}

impl SourceSide {
    pub async fn start(run: &Run) -> Outcome<Self> {
        let source = &run.source;
        let reader = RowReaderGuest::start(source.instantiate().await?, &source.guest_config).await?;
        let unsupported =
            || Stop::Fail(format!("{} cannot be verified: its plugin reads no rows on request", source.name));
        Ok(Self {
            reader: reader.ok_or_else(unsupported)?,
            transforms: TransformChain::outside_task(source, &source.transforms).await?,
            conversion: Conversion::for_verification(&run.worker.services.config, source).await?,
        })
    }

    /// Returns the records as their topics would hold them.
    pub async fn convert(&mut self, batch: Batch) -> Outcome<StageOutput> {
        let mut flow = StageOutput::from(batch);
        self.transforms.apply(&mut flow, &[]).await?;
        let converted = self.conversion.apply(Direction::ToTopic, &flow.batch).await?;
        flow.follow_with(converted);
        Ok(flow)
    }
}

impl SinkSide {
    pub async fn start(run: &Run) -> Outcome<Self> {
        let sink = &run.sink;
        let checker = RowCheckerGuest::start(sink.instantiate().await?, &sink.guest_config).await?;
        let unsupported = || Stop::Fail(format!("{} cannot be verified: its plugin compares no rows", sink.name));
        Ok(Self {
            checker: checker.ok_or_else(unsupported)?,
            subscription: keys::subscription(sink.config()).map_err(Stop::Fail)?,
            conversion: Conversion::for_verification(&run.worker.services.config, sink).await?,
            transforms: TransformChain::outside_task(sink, &sink.transforms).await?,
        })
    }

    /// Returns what the sink's plugin would be given for these records of topics.
    pub async fn convert(&mut self, records: &mut Batch, placement: Placement) -> Outcome<(StageOutput, Origins)> {
        for record in &mut records.records {
            record.partition = placement.partition;
            record.timestamp = placement.timestamp;
        }
        let offsets = Vec::from_iter((placement.first_offset..).take(records.len()));
        let mut flow = self.conversion.apply(Direction::FromTopic, records).await?;
        self.transforms.apply(&mut flow, &offsets).await?;
        let topics = Vec::from_iter(records.topics.iter().map(|topic| flow.batch.topic_index(topic)));
        let mut origins = Origins::default();
        for &input in &flow.inputs {
            let topic = topics[records.records[input as usize].topic as usize];
            origins.push(topic, placement.partition, offsets[input as usize]);
        }
        Ok((flow, origins))
    }

    /// Each finding has the index of its record in `records`. Without `all`, those that agree are left out.
    pub async fn compare(&mut self, records: &mut Batch, all: bool) -> Outcome<Vec<Finding>> {
        let is_read = Vec::from_iter(records.topics.iter().map(|topic| self.subscription.matches(topic)));
        let (StageOutput { batch, inputs, failures, .. }, origins) = self.convert(records, Placement::now()).await?;
        let mut findings =
            if batch.is_empty() { Vec::new() } else { self.checker.compare(batch, origins, all).await? };
        for finding in &mut findings {
            finding.index = inputs[finding.index as usize];
        }
        findings.extend(failures.iter().map(|failure| Finding {
            index: failure.input,
            verdict: Verdict::Refused,
            table: String::new(),
            key: Vec::new(),
            details: vec![describe(failure)],
        }));
        findings.retain(|finding| is_read[records.records[finding.index as usize].topic as usize]);
        Ok(findings)
    }
}

pub struct Route {
    pub source: SourceSide,
    pub sink: SinkSide,
}

impl Route {
    /// Looks the copy's keys up in the source, and compares what the pipeline makes of the answer.
    /// Returns the records as their topics would hold them, and a finding for each.
    pub async fn look_up(&mut self, collection: &str, keys: &Keys) -> Outcome<(Batch, Vec<Finding>)> {
        let rows = self.source.reader.look_up(collection, keys).await?;
        let mut records = self.source.convert(rows).await?.batch;
        let findings = self.sink.compare(&mut records, true).await?;
        Ok((records, findings))
    }
}

/// The findings must have the same columns in their keys.
pub fn keys_of<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Keys {
    let mut keys = Keys::default();
    for finding in findings {
        keys.columns = finding.key.iter().map(|(column, _)| column.clone()).collect();
        keys.values.extend(key_values(finding));
    }
    keys
}

pub fn key_values(finding: &Finding) -> Vec<String> {
    finding.key.iter().map(|(_, value)| value.clone()).collect()
}
