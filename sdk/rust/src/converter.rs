//! The trait of a converter.

use ferrule_model::batch::{Encoding, Record, Slot, Span};
use ferrule_model::config::Config;
use ferrule_model::plugin::Rejection;
use ferrule_model::{Batch, Datum, ErrorKind, SchemaRef};

use crate::{IntoDatum, Plugin, Result};

/// Whether a converter is set up for keys or for values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordPart {
    Key,
    Value,
}

/// Turns keys or values into the bytes of a topic, and back.
///
/// Each record that it is given has what is to be converted as its value, and its headers as bytes. A bad-record error
/// rejects that record alone.
pub trait Converter: Plugin + Sized + 'static {
    /// Whether it calls [`schema_registry`](crate::schema_registry). Then it takes Confluent's keys for the registry
    /// too, which the worker reads.
    const USES_REGISTRY: bool = false;

    fn start(config: &Config, part: RecordPart) -> Result<Self>;

    /// Sets bytes or text. If it sets nothing, the topic gets a null.
    fn write(&mut self, record: Record<'_>, out: &mut Converted<'_>) -> Result<()>;

    /// The record's value is bytes or null. If it sets nothing, the result is a tombstone.
    fn read(&mut self, record: Record<'_>, out: &mut Converted<'_>) -> Result<()>;

    /// The SDK calls this after each batch. A converter must then forget the registry's answers.
    fn end_batch(&mut self) {}
}

/// Takes the result for one record.
pub struct Converted<'a> {
    batch: &'a mut Batch,
    value: Slot,
}

impl Converted<'_> {
    pub fn set(&mut self, value: impl IntoDatum) -> Result<()> {
        self.value = value.add_to(self.batch)?;
        Ok(())
    }

    /// Sets the bytes that `write` appends to the buffer, which saves a copy.
    pub fn write_bytes(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        self.write(Encoding::Bytes, None, write)
    }

    /// Sets the value that `write` appends to the buffer in MessagePack.
    pub fn write_packed(
        &mut self,
        schema: Option<&SchemaRef>,
        write: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        self.write(Encoding::Msgpack, schema, write)
    }

    fn write(
        &mut self,
        encoding: Encoding,
        schema: Option<&SchemaRef>,
        write: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let start = self.batch.data.len();
        write(&mut self.batch.data)?;
        let span = Span::between(start, self.batch.data.len());
        self.value = Slot { encoding, schema: self.batch.schema_number(schema), span };
        Ok(())
    }

    /// Adds a header to those that the record has.
    pub fn add_header(&mut self, name: &str, value: &[u8]) {
        let value = self.batch.add_datum(Datum::bytes(value));
        self.batch.push_header(name.as_bytes(), value);
    }
}

/// [`Converter::write`] or [`Converter::read`].
pub(crate) type Direction<C> = fn(&mut C, Record<'_>, &mut Converted<'_>) -> Result<()>;

pub(crate) fn convert_batch<C: Converter>(
    converter: &mut C,
    direction: Direction<C>,
    input: &Batch,
) -> Result<(Batch, Vec<Rejection>)> {
    let mut batch = Batch { topics: vec![String::new()], ..Batch::default() };
    batch.data.reserve(input.data.len() * 2);
    batch.records.reserve(input.len());
    let mut rejections = Vec::new();
    let finished = (0..).zip(input.iter()).try_for_each(|(index, record)| {
        let position = batch.len();
        batch.push_numbered(0, Slot::default(), Slot::default());
        let mut out = Converted { batch: &mut batch, value: Slot::default() };
        match direction(converter, record, &mut out) {
            Ok(()) => batch.records[position].value = out.value,
            Err(error) if error.kind == ErrorKind::BadRecord => {
                batch.records.pop();
                rejections.push(Rejection { index, message: error.message });
            }
            Err(error) => return Err(error),
        }
        Ok(())
    });
    converter.end_batch();
    finished.map(|()| (batch, rejections))
}
