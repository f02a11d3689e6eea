//! Records in a flat batch: fixed-size descriptors that point into one buffer.

use std::ops::Range;
use std::sync::Arc;

use rmp::Marker;

use crate::{Schema, SchemaRef};

/// How the bytes of a key, value or header are to be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Null,
    Bytes,
    Text,
    Msgpack,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub len: u32,
}

impl Span {
    #[inline]
    pub fn between(start: usize, end: usize) -> Self {
        Self { start: start as u32, len: (end - start) as u32 }
    }

    #[inline]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }
}

/// Where a key, value or header lies in its batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slot {
    pub encoding: Encoding,
    /// One more than an index into [`Batch::schemas`], or 0 for no schema.
    pub schema: u32,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub name: Span,
    pub value: Slot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor {
    pub topic: u32,
    /// A negative number means that the record has no partition.
    pub partition: i32,
    /// A negative number means that the record has no timestamp.
    pub timestamp: i64,
    pub key: Slot,
    pub value: Slot,
    pub headers: Span,
}

/// A borrowed key, value or header, with its schema.
#[derive(Clone, Copy, Debug, Default)]
pub struct Datum<'a> {
    pub encoding: Encoding,
    pub schema: Option<&'a SchemaRef>,
    pub bytes: &'a [u8],
}

impl<'a> Datum<'a> {
    /// A null with no schema. As a record's value, it is a tombstone.
    pub const NULL: Self = Self { encoding: Encoding::Null, schema: None, bytes: &[] };

    pub fn text(text: &'a str) -> Self {
        Self { encoding: Encoding::Text, schema: None, bytes: text.as_bytes() }
    }

    pub fn bytes(bytes: &'a [u8]) -> Self {
        Self { encoding: Encoding::Bytes, schema: None, bytes }
    }

    pub fn msgpack(bytes: &'a [u8]) -> Self {
        Self { encoding: Encoding::Msgpack, schema: None, bytes }
    }

    pub fn with_schema(self, schema: &'a SchemaRef) -> Self {
        Self { schema: Some(schema), ..self }
    }

    pub fn schema(&self) -> Option<&'a Schema> {
        self.schema.map(|schema| &**schema)
    }

    pub fn is_null(&self) -> bool {
        self.encoding == Encoding::Null || (self.encoding == Encoding::Msgpack && self.bytes == [Marker::Null.to_u8()])
    }
}

impl<'a> From<Option<&'a [u8]>> for Datum<'a> {
    fn from(bytes: Option<&'a [u8]>) -> Self {
        bytes.map_or(Self::NULL, Self::bytes)
    }
}

/// Records, with the schemas, topics and bytes that they refer to. Indices and spans are in bounds, but values are
/// checked only when they are read.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub schemas: Vec<SchemaRef>,
    pub topics: Vec<String>,
    pub records: Vec<Descriptor>,
    pub headers: Vec<Header>,
    pub data: Vec<u8>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Returns roughly how many bytes of memory the batch takes.
    pub fn weight(&self) -> usize {
        self.data.len() + size_of_val(&self.records[..]) + size_of_val(&self.headers[..])
    }

    #[inline]
    pub fn record(&self, index: usize) -> Record<'_> {
        Record { batch: self, descriptor: &self.records[index] }
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Record<'_>> {
        self.records.iter().map(move |descriptor| Record { batch: self, descriptor })
    }

    #[inline]
    pub fn datum(&self, slot: Slot) -> Datum<'_> {
        let schema = (slot.schema as usize).checked_sub(1).map(|index| &self.schemas[index]);
        Datum { encoding: slot.encoding, schema, bytes: &self.data[slot.span.range()] }
    }

    #[inline]
    pub fn topic_index(&mut self, topic: &str) -> u32 {
        let known = self.topics.iter().rposition(|known| crate::bytes::is_same(known, topic));
        if let Some(index) = known {
            return index as u32;
        }
        self.topics.push(topic.into());
        self.topics.len() as u32 - 1
    }

    /// Returns the number by which a [`Slot`] names this schema, and adds the schema if it is new.
    #[inline]
    pub fn schema_number(&mut self, schema: Option<&SchemaRef>) -> u32 {
        let Some(schema) = schema else { return 0 };
        if let Some(index) = self.schemas.iter().rposition(|known| Arc::ptr_eq(known, schema)) {
            return index as u32 + 1;
        }
        self.schemas.push(schema.clone());
        self.schemas.len() as u32
    }

    #[inline]
    pub fn add_bytes(&mut self, bytes: &[u8]) -> Span {
        let start = self.data.len();
        crate::bytes::append(&mut self.data, bytes);
        Span::between(start, self.data.len())
    }

    #[inline]
    pub fn add_datum(&mut self, datum: Datum<'_>) -> Slot {
        Slot { encoding: datum.encoding, schema: self.schema_number(datum.schema), span: self.add_bytes(datum.bytes) }
    }

    /// Adds a record with no partition, timestamp or headers yet.
    #[inline]
    pub fn push(&mut self, topic: &str, key: Slot, value: Slot) -> &mut Descriptor {
        let topic = self.topic_index(topic);
        self.push_numbered(topic, key, value)
    }

    /// Does what [`Batch::push`] does, given an index into `topics`.
    #[inline]
    pub fn push_numbered(&mut self, topic: u32, key: Slot, value: Slot) -> &mut Descriptor {
        let headers = Span { start: self.headers.len() as u32, len: 0 };
        self.records.push_mut(Descriptor { topic, partition: -1, timestamp: -1, key, value, headers })
    }

    /// Adds a header to the record that was pushed last.
    pub fn push_header(&mut self, name: &[u8], value: Slot) {
        let name = self.add_bytes(name);
        let own = &mut self.records.last_mut().expect("a header follows its record").headers;
        if own.range().end != self.headers.len() {
            // The record shares its headers with an earlier one, so it needs its own copy of them.
            self.headers.extend_from_within(own.range());
            own.start = self.headers.len() as u32 - own.len;
        }
        own.len += 1;
        self.headers.push(Header { name, value });
    }

    /// Copies a record from another batch.
    pub fn push_copy(&mut self, record: Record<'_>) -> &mut Descriptor {
        let key = self.add_datum(record.key());
        let value = self.add_datum(record.value());
        self.push(record.topic(), key, value);
        for (name, value) in record.headers() {
            let value = self.add_datum(value);
            self.push_header(name, value);
        }
        let copy = self.records.last_mut().expect("a record was just pushed");
        copy.partition = record.descriptor.partition;
        copy.timestamp = record.descriptor.timestamp;
        copy
    }
}

/// A view of one record in a batch.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    batch: &'a Batch,
    pub descriptor: &'a Descriptor,
}

impl<'a> Record<'a> {
    #[inline]
    pub fn topic(&self) -> &'a str {
        &self.batch.topics[self.descriptor.topic as usize]
    }

    pub fn partition(&self) -> Option<i32> {
        Some(self.descriptor.partition).filter(|partition| *partition >= 0)
    }

    /// Milliseconds since 1970.
    pub fn timestamp(&self) -> Option<i64> {
        Some(self.descriptor.timestamp).filter(|timestamp| *timestamp >= 0)
    }

    #[inline]
    pub fn key(&self) -> Datum<'a> {
        self.batch.datum(self.descriptor.key)
    }

    #[inline]
    pub fn value(&self) -> Datum<'a> {
        self.batch.datum(self.descriptor.value)
    }

    /// Returns names and values. A plugin sees names in UTF-8, but a name that was read from a topic may be any bytes.
    #[inline]
    pub fn headers(&self) -> impl ExactSizeIterator<Item = (&'a [u8], Datum<'a>)> + use<'a> {
        let batch = self.batch;
        let headers = &batch.headers[self.descriptor.headers.range()];
        headers.iter().map(move |header| (&batch.data[header.name.range()], batch.datum(header.value)))
    }
}
