//! A record on its way to one of the cluster's topics.

use ferrule_model::{Batch, Datum};
use ferrule_topics::{OnRejection, Producer, TopicsError, Transactional};
use serde::Serialize;

const BATCH_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Entry {
    pub topic: String,
    /// `None` leaves it to the key, as Java would.
    pub partition: Option<i32>,
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
}

pub fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("its maps have text keys")
}

impl Entry {
    /// A tombstone, until it is given a value.
    pub fn new(topic: &str, key: impl Into<Vec<u8>>) -> Self {
        Self { topic: topic.into(), partition: None, key: key.into(), value: None }
    }

    pub fn with(self, value: &impl Serialize) -> Self {
        Self { value: Some(json(value)), ..self }
    }

    /// Adds the entries to the open transaction, if there is one, and commits it.
    pub async fn commit(producer: &mut Transactional, entries: &[Self]) -> Result<(), TopicsError> {
        send(producer, entries).await?;
        producer.commit().await
    }
}

/// Returns once all are acknowledged.
pub async fn send(producer: &mut dyn Producer, entries: &[Entry]) -> Result<(), TopicsError> {
    let (mut rest, mut receipts) = (entries.iter().peekable(), Vec::new());
    while rest.peek().is_some() {
        let mut batch = Batch::default();
        while let Some(entry) = rest.next_if(|_| batch.weight() < BATCH_BYTES) {
            let (key, value) =
                (batch.add_datum(Datum::bytes(&entry.key)), batch.add_datum(entry.value.as_deref().into()));
            batch.push(&entry.topic, key, value).partition = entry.partition.unwrap_or(-1);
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
