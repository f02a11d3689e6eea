//! A record as transforms see it. A part becomes a tree only when a transform looks inside it.

use std::borrow::Cow;

use ferrule_model::batch::{Encoding, Record, Slot};
use ferrule_model::{Batch, DataError, Datum, SchemaRef, Value};

#[derive(Clone, Debug)]
pub struct Typed {
    pub schema: Option<SchemaRef>,
    pub value: Value,
}

impl Default for Typed {
    fn default() -> Self {
        Self { schema: None, value: Value::Null }
    }
}

pub enum Part<'a> {
    Packed(Datum<'a>),
    Tree(Typed),
}

impl Part<'_> {
    pub fn tree(&mut self) -> Result<&mut Typed, DataError> {
        match self {
            Self::Tree(typed) => Ok(typed),
            Self::Packed(datum) => {
                *self = Self::Tree(Typed { schema: datum.schema.cloned(), value: datum.to_value()? });
                self.tree()
            }
        }
    }

    pub fn is_null(&self) -> bool {
        match self {
            Self::Packed(datum) => datum.is_null(),
            Self::Tree(typed) => typed.value == Value::Null,
        }
    }

    fn add_to(&self, batch: &mut Batch) -> Result<Slot, DataError> {
        let (schema, encoding, bytes) = match self {
            Self::Packed(datum) => return Ok(batch.add_datum(*datum)),
            Self::Tree(Typed { schema, value: Value::Null }) => (schema, Encoding::Null, &[][..]),
            Self::Tree(Typed { schema, value: Value::Bytes(bytes) }) => (schema, Encoding::Bytes, &bytes[..]),
            Self::Tree(Typed { schema, value }) => return batch.add_value(value, schema.as_ref()),
        };
        Ok(batch.add_datum(Datum { encoding, schema: schema.as_ref(), bytes }))
    }
}

/// Which of a record's two parts a transform works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Key,
    Value,
}

/// All of a record but its contents.
pub struct Facts<'a> {
    pub topic: Cow<'a, str>,
    pub partition: Option<i32>,
    pub timestamp: Option<i64>,
    /// In a sink.
    pub offset: Option<i64>,
    /// Counts values that were changed to fit.
    pub altered: u64,
}

pub struct OpenRecord<'a> {
    pub facts: Facts<'a>,
    /// By [`Side`].
    pub parts: [Part<'a>; 2],
    pub headers: Vec<(Cow<'a, [u8]>, Part<'a>)>,
}

impl<'a> OpenRecord<'a> {
    pub fn new(record: Record<'a>, offset: Option<i64>) -> Self {
        let (topic, partition, timestamp) = (record.topic().into(), record.partition(), record.timestamp());
        Self {
            facts: Facts { topic, partition, timestamp, offset, altered: 0 },
            parts: [Part::Packed(record.key()), Part::Packed(record.value())],
            headers: record.headers().map(|(name, value)| (name.into(), Part::Packed(value))).collect(),
        }
    }

    pub fn add_to(&self, batch: &mut Batch) -> Result<(), DataError> {
        let (key, value) = (self.parts[0].add_to(batch)?, self.parts[1].add_to(batch)?);
        let headers = self.headers.iter().map(|(_, value)| value.add_to(batch)).collect::<Result<Vec<_>, _>>()?;
        let record = batch.push(&self.facts.topic, key, value);
        (record.partition, record.timestamp) = (self.facts.partition.unwrap_or(-1), self.facts.timestamp.unwrap_or(-1));
        self.headers.iter().zip(headers).for_each(|((name, _), value)| batch.push_header(name, value));
        Ok(())
    }
}
