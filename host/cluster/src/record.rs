//! A record on its way to one of the cluster's topics.

use ferrule_model::{Batch, Datum};
use ferrule_topics::{OnRejection, Producer, TopicsError, Transactional};
use serde::Serialize;

const BATCH_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct LogRecord {
    pub topic: String,
    /// With `None`, the key picks the partition as it would in Java.
    pub partition: Option<i32>,
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
}

pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("its maps have text keys")
}

impl LogRecord {
    pub fn tombstone(topic: &str, key: impl Into<Vec<u8>>) -> Self {
        Self { topic: topic.into(), partition: None, key: key.into(), value: None }
    }

    pub fn with_value(self, value: &impl Serialize) -> Self {
        Self { value: Some(to_json(value)), ..self }
    }
}

/// Adds the records to the open transaction, if there is one, and commits it.
pub async fn commit(producer: &mut Transactional, records: &[LogRecord]) -> Result<(), TopicsError> {
    send(producer, records).await?;
    producer.commit().await
}

/// Returns once all the records are acknowledged.
pub async fn send(producer: &mut dyn Producer, records: &[LogRecord]) -> Result<(), TopicsError> {
    let mut rest = records.iter().peekable();
    let mut receipts = Vec::new();
    while rest.peek().is_some() {
        let mut batch = Batch::default();
        while let Some(record) = rest.next_if(|_| batch.weight() < BATCH_BYTES) {
            let key = batch.add_datum(Datum::bytes(&record.key));
            let value = batch.add_datum(record.value.as_deref().into());
            batch.push(&record.topic, key, value).partition = record.partition.unwrap_or(-1);
        }
        let (receipt, rejections) = producer.send(&batch, OnRejection::Stop).await?;
        if let Some(rejection) = rejections.first() {
            let topic = batch.record(rejection.index as usize).topic();
            return Err(TopicsError::Invalid(format!("A record cannot be written to {topic}: {}", rejection.message)));
        }
        receipts.push(receipt);
    }
    for receipt in receipts {
        receipt.await?;
    }
    Ok(())
}
