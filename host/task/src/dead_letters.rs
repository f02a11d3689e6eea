//! Writes dead letters, and reads the headers that say why each was written.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrule_config::keys;
use ferrule_model::batch::Record;
use ferrule_model::config::Settings;
use ferrule_model::{Batch, Datum};
use ferrule_store::{Cause, DeadLetterPartition, NOTED_OFFSETS, Note};
use ferrule_topics::{NewTopic, OnRejection, Producer, Role};

use crate::context::Context;
use crate::error::TaskError;
use crate::monitor::{Counter, Wait};
use crate::samples::plain_bytes;

const HEADER_PREFIX: &str = "__connect.errors.";
/// Programs that sort dead letters by their exception know this name from Connect.
const EXCEPTION: &str = "org.apache.kafka.connect.errors.DataException";

pub(crate) struct DeadLetterWriter {
    context: Arc<Context>,
    topic: String,
    producer: Box<dyn Producer>,
    /// Without context headers, each cause is stored as a note instead.
    writes_headers: bool,
}

impl DeadLetterWriter {
    pub async fn start(context: &Arc<Context>) -> Result<Self, TaskError> {
        let pipeline = &context.pipeline;
        let topic = keys::dead_letter_topic(&pipeline.name, pipeline.config());
        let replicas = pipeline.number("errors.deadletterqueue.topic.replication.factor").unwrap_or(3);
        let new_topic =
            NewTopic { name: topic.clone(), partitions: 1, replicas, cap_replicas: true, settings: Settings::new() };
        context.create_topic(new_topic, "dlq-adminclient").await?;
        let client = context.client(Role::Producer, "dlq-producer");
        context.env.topics.check_login(client.clone()).await?;
        Ok(Self {
            context: context.clone(),
            topic,
            producer: context.env.topics.dead_letter_producer(client)?,
            writes_headers: pipeline.is_true("errors.deadletterqueue.context.headers.enable")
                || keys::configured_dead_letter_topic(pipeline.config()).is_none(),
        })
    }

    /// Returns once the dead letters are acknowledged, and their causes are stored.
    pub async fn write(&mut self, bad_records: Vec<(Record<'_>, Cause)>) -> Result<(), TaskError> {
        let mut letters = Batch::default();
        for (record, cause) in &bad_records {
            self.add(*record, cause, &mut letters);
        }
        let Self { context, topic, producer, writes_headers } = self;
        let _waiting = context.monitor.waiting(Wait::DeadLetterTopic, "");
        let _writing = context.writing_dead_letters.read().await;
        let (receipt, rejections) = producer.send(&letters, OnRejection::Stop).await.map_err(TaskError::from_write)?;
        if let Some(rejection) = rejections.first() {
            return Err(TaskError::Fatal(format!("a dead letter cannot be written to {topic}: {}", rejection.message)));
        }
        let places = receipt.await.map_err(TaskError::from_write)?;
        let mut by_partition = BTreeMap::new();
        for (((partition, offset), letter), (_, cause)) in places.into_iter().zip(letters.iter()).zip(bad_records) {
            // With acks=0 a broker gives no offset.
            if offset < 0 {
                continue;
            }
            let (_first_offset, notes) = by_partition.entry(partition).or_insert((offset, Vec::new()));
            if !*writes_headers {
                notes.push(Note { offset, checksum: checksum(letter), cause });
            }
        }
        for (partition, (first_offset, notes)) in by_partition {
            let dlq = DeadLetterPartition { connector: context.pipeline.name.clone(), topic: topic.clone(), partition };
            let stored = context.env.host.note_dead_letters(dlq, first_offset, notes).await;
            let forgotten = stored.map_err(|error| TaskError::Fatal(error.to_string()))?;
            if forgotten > 0 {
                tracing::warn!(
                    "{forgotten} dead letters are no longer among the last {NOTED_OFFSETS}, and can be neither listed nor \
                     replayed. With errors.deadletterqueue.context.headers.enable=true there is no such limit"
                );
            }
        }
        context.monitor.count(Counter::DeadLetters, letters.len() as u64);
        Ok(())
    }

    fn add(&self, record: Record<'_>, cause: &Cause, letters: &mut Batch) {
        let add_plain = |letters: &mut Batch, datum| letters.add_datum(plain_bytes(datum).as_deref().into());
        let key = add_plain(letters, record.key());
        let value = add_plain(letters, record.value());
        letters.push(&self.topic, key, value).timestamp = record.descriptor.timestamp;
        for (name, value) in record.headers() {
            let value = add_plain(letters, value);
            letters.push_header(name, value);
        }
        if !self.writes_headers {
            return;
        }
        let mut add_header = |name: &str, value: &str| {
            let value = letters.add_datum(Datum::bytes(value.as_bytes()));
            letters.push_header(format!("{HEADER_PREFIX}{name}").as_bytes(), value);
        };
        add_header("topic", &cause.topic);
        if let Some(partition) = cause.partition {
            add_header("partition", &partition.to_string());
        }
        if let Some(offset) = cause.offset {
            add_header("offset", &offset.to_string());
        }
        add_header("connector.name", &self.context.pipeline.name);
        add_header("task.id", &cause.task.to_string());
        add_header("stage", &cause.stage);
        add_header("class.name", &cause.class);
        add_header("exception.class.name", EXCEPTION);
        add_header("exception.message", &cause.message);
        add_header("exception.stacktrace", &format!("{EXCEPTION}: {}", cause.message));
    }
}

/// A note holds this checksum, so that it is not taken for another record's after its topic has been replaced.
pub fn checksum(letter: Record<'_>) -> u32 {
    crc32fast::hash(letter.key().bytes).rotate_left(1) ^ crc32fast::hash(letter.value().bytes)
}

/// Reads a dead letter's context headers. Gives its connector, its cause, and how many headers the record had before.
pub fn read_headers(letter: Record<'_>) -> Option<(String, Cause, usize)> {
    let headers = Vec::from_iter(
        letter.headers().map(|(name, value)| (name.strip_prefix(HEADER_PREFIX.as_bytes()), value.bytes)),
    );
    // A record that was a dead letter before also has an earlier set of context headers. Each set starts with `topic`.
    let start = headers.iter().rposition(|(name, _)| *name == Some(b"topic".as_slice()))?;
    let header = |wanted: &str| {
        let found = headers[start..].iter().find(|(name, _)| *name == Some(wanted.as_bytes()));
        String::from_utf8_lossy(found.map_or(&[], |(_, value)| value)).into_owned()
    };
    let cause = Cause {
        topic: header("topic"),
        partition: header("partition").parse().ok(),
        offset: header("offset").parse().ok(),
        task: header("task.id").parse().ok()?,
        stage: header("stage"),
        class: header("class.name"),
        message: header("exception.message"),
    };
    Some((header("connector.name"), cause, start))
}
