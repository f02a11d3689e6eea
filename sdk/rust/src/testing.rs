//! Runs plugins in native unit tests, with no worker.
//!
//! Files are real, and so is TCP unless the test calls [`serve_tcp`]. Waiting takes no time. Positions and counters
//! last as long as the test.

use std::collections::BTreeMap;

use ferrule_model::config::Settings;
use ferrule_model::plugin::{Checkpoint, Offsets, Origins, Position, Rejection, TopicPartition};
use ferrule_model::{Batch, Datum, Error, SchemaRef, Value};
use serde_json::Value as Json;

use crate::converter::{Direction, convert_batch};
use crate::host::native::{FAKE_HOST, GROUP, canonical};
use crate::host::parse_json;
use crate::http::{Request, Response};
use crate::plugin::read_config;
use crate::source::RunningSource;
use crate::transform::apply_to_batch;
use crate::{Converter, RecordPart, Result, SideInput, Sink, SinkBatch, Source, SourceBatch, Transform};

const CONVERTED_TOPIC: &str = "test";

/// A record that owns its parts.
#[derive(Clone, Debug, PartialEq)]
pub struct TestRecord {
    pub topic: String,
    pub key: Value,
    pub value: Value,
    pub value_schema: Option<SchemaRef>,
    pub headers: Vec<(String, Value)>,
}

impl TestRecord {
    pub fn new(topic: &str, value: impl Into<Value>) -> Self {
        Self { topic: topic.into(), key: Value::Null, value: value.into(), value_schema: None, headers: Vec::new() }
    }
}

fn unpack(batch: &Batch) -> Result<Vec<TestRecord>> {
    let records = batch.iter().map(|record| {
        let headers =
            record.headers().map(|(name, value)| Ok((String::from_utf8_lossy(name).into(), value.to_value()?)));
        Ok(TestRecord {
            topic: record.topic().into(),
            key: record.key().to_value()?,
            value: record.value().to_value()?,
            value_schema: record.value().schema.cloned(),
            headers: headers.collect::<Result<_>>()?,
        })
    });
    records.collect()
}

fn pack(records: &[TestRecord]) -> Result<Batch> {
    let mut batch = Batch::default();
    for record in records {
        let key = batch.add_value(&record.key, None)?;
        let value = batch.add_value(&record.value, record.value_schema.as_ref())?;
        batch.push(&record.topic, key, value);
        for (name, value) in &record.headers {
            let value = batch.add_value(value, None)?;
            batch.push_header(name.as_bytes(), value);
        }
    }
    Ok(batch)
}

fn settings(pairs: &[(&str, &str)]) -> Settings {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

/// Returns what the plugin has added to a counter in this test.
pub fn counter(name: &str) -> u64 {
    FAKE_HOST.with_borrow(|host| host.counters.get(name).copied().unwrap_or_default())
}

/// Answers the plugin's HTTP requests in this test.
pub fn serve_http(answer: impl FnMut(&Request) -> Response + 'static) {
    FAKE_HOST.with_borrow_mut(|host| host.http = Some(Box::new(answer)));
}

/// Replaces every TCP server in this test. `accept` returns the peer of one new connection.
///
/// The peer is called first with no bytes, to get its greeting, and then with each write. It returns the bytes that it
/// sends back. If the plugin reads more than that, the connection looks closed.
pub fn serve_tcp<P: FnMut(&[u8]) -> Vec<u8> + 'static>(mut accept: impl FnMut() -> P + 'static) {
    FAKE_HOST.with_borrow_mut(|host| host.tcp = Some(Box::new(move || Box::new(accept()))));
}

/// Gives a topic an identity in this test. Setting another simulates a topic that was created again.
pub fn set_topic_identity(topic: &str, identity: &str) {
    FAKE_HOST.with_borrow_mut(|host| host.topic_identities.insert(topic.into(), identity.into()));
}

/// Sets an offset as an operator would, which makes the partition's state stale.
pub fn alter_offset(partition: &Json, offset: &Json) -> Result<()> {
    let partition = canonical(&partition.to_string())?;
    FAKE_HOST.with_borrow_mut(|host| {
        let state = host.positions.remove(&partition).map(|old| old.state).unwrap_or_default();
        host.positions.insert(partition, Position { offset: offset.to_string(), stale: !state.is_empty(), state });
    });
    Ok(())
}

fn store_checkpoint(Checkpoint { partition, offset, state: changes, .. }: Checkpoint) -> Result<()> {
    let partition = canonical(&partition)?;
    FAKE_HOST.with_borrow_mut(|host| {
        let old = host.positions.remove(&partition).filter(|old| !old.stale);
        let mut state: BTreeMap<_, _> = old.into_iter().flat_map(|old| old.state).collect();
        for change in changes {
            match change.value {
                Some(value) => state.insert(change.key, value),
                None => state.remove(&change.key),
            };
        }
        host.positions.insert(partition, Position { offset, state: state.into_iter().collect(), stale: false });
    });
    Ok(())
}

/// A source whose records are delivered, and whose checkpoints are stored, at once.
pub struct SourceTask<S> {
    running: RunningSource<S>,
    settings: Settings,
}

impl<S: Source> SourceTask<S> {
    pub fn start(pairs: &[(&str, &str)]) -> Result<Self> {
        Ok(Self { running: RunningSource::start(settings(pairs))?, settings: settings(pairs) })
    }

    pub fn poll(&mut self) -> Result<Vec<TestRecord>> {
        let mut out = SourceBatch::new(u32::MAX);
        self.running.poll(&mut out)?;
        for checkpoint in out.checkpoints {
            let partition = parse_json(&checkpoint.partition)?;
            let offset = parse_json(&checkpoint.offset)?;
            store_checkpoint(checkpoint)?;
            self.running.source.durable(&partition, &offset)?;
        }
        unpack(&out.batch)
    }

    /// Starts again from the stored checkpoints, as after a crash.
    pub fn restart(&mut self) -> Result<()> {
        self.running = RunningSource::start(self.settings.clone())?;
        Ok(())
    }
}

/// A sink that reads partition 0 of every topic it is given.
pub struct SinkTask<S> {
    pub sink: S,
    current: Offsets,
}

impl<S: Sink> SinkTask<S> {
    pub fn start(pairs: &[(&str, &str)]) -> Result<Self> {
        let sink = S::start(&read_config::<S>(settings(pairs))?, GROUP)?;
        Ok(Self { sink, current: Offsets::new() })
    }

    /// Returns the records that the sink rejected.
    pub fn put(&mut self, records: &[TestRecord]) -> Result<Vec<Rejection>> {
        let batch = pack(records)?;
        let mut origins = Origins::default();
        for record in batch.iter() {
            let partition = TopicPartition { topic: record.topic().into(), partition: 0 };
            if !self.current.contains_key(&partition) {
                self.sink.open(std::slice::from_ref(&partition))?;
            }
            let next = self.current.entry(partition).or_default();
            origins.push(record.descriptor.topic, 0, *next);
            *next += 1;
        }
        SinkBatch::put_into(&mut self.sink, batch, origins)
    }

    /// Returns what the worker would commit.
    pub fn flush(&mut self) -> Result<Offsets> {
        self.sink.flush(self.current.clone())
    }
}

/// A transform whose saved entries last as long as the test.
pub struct TransformTask<T> {
    pub transform: T,
    pub entries: Vec<Vec<u8>>,
}

impl<T: Transform> TransformTask<T> {
    pub fn start(pairs: &[(&str, &str)]) -> Result<Self> {
        Ok(Self { transform: T::start(&read_config::<T>(settings(pairs))?)?, entries: Vec::new() })
    }

    pub fn side_input(&mut self) -> &mut dyn SideInput {
        self.transform.side_input().expect("the transform has a side input")
    }

    pub fn put_side(&mut self, partition: i32, records: &[TestRecord]) -> Result<()> {
        let mut batch = pack(records)?;
        batch.records.iter_mut().for_each(|record| record.partition = partition);
        let saved = self.side_input().put(&batch, &Vec::from_iter(0..records.len() as i64))?;
        self.entries.push(saved.entry);
        Ok(())
    }

    pub fn apply(&mut self, record: TestRecord) -> Result<Vec<TestRecord>> {
        let done = apply_to_batch(&mut self.transform, &pack(&[record])?)?;
        if let Some(rejection) = done.rejections.first() {
            return Err(Error::bad_record(&rejection.message));
        }
        assert_eq!(done.batch.len(), done.inputs.len());
        unpack(&done.batch)
    }
}

/// Runs one record through a new transform.
pub fn transform<T: Transform>(pairs: &[(&str, &str)], record: TestRecord) -> Result<Vec<TestRecord>> {
    TransformTask::<T>::start(pairs)?.apply(record)
}

/// A converter of values. Its registry accepts every schema, and lasts as long as the test.
pub struct ConverterTask<C> {
    pub converter: C,
}

impl<C: Converter> ConverterTask<C> {
    pub fn start(pairs: &[(&str, &str)]) -> Result<Self> {
        Ok(Self { converter: C::start(&read_config::<C>(settings(pairs))?, RecordPart::Value)? })
    }

    /// Returns what the topic would hold for the value.
    pub fn write(&mut self, value: &Value, schema: Option<&SchemaRef>) -> Result<Option<Vec<u8>>> {
        let mut input = Batch::default();
        let value = input.add_value(value, schema)?;
        input.push(CONVERTED_TOPIC, Default::default(), value);
        let output = self.convert(C::write, &input)?;
        let written = output.record(0).value();
        Ok((!written.is_null()).then(|| written.bytes.into()))
    }

    /// Returns the value that a topic's bytes stand for, and its schema.
    pub fn read(&mut self, bytes: &[u8]) -> Result<(Value, Option<SchemaRef>)> {
        let mut input = Batch::default();
        let value = input.add_datum(Datum::bytes(bytes));
        input.push(CONVERTED_TOPIC, Default::default(), value);
        let output = self.convert(C::read, &input)?;
        let read = output.record(0).value();
        Ok((read.to_value()?, read.schema.cloned()))
    }

    fn convert(&mut self, direction: Direction<C>, input: &Batch) -> Result<Batch> {
        let (output, rejections) = convert_batch(&mut self.converter, direction, input)?;
        match rejections.first() {
            Some(rejection) => Err(Error::bad_record(&rejection.message)),
            None => Ok(output),
        }
    }
}
