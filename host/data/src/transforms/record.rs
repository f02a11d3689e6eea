//! A record as transforms see it. Its contents are unpacked only as far as a transform looks inside them.

use std::borrow::Cow;
use std::ops::{Index, IndexMut};

use ferrule_model::batch::{Encoding, Record, Slot, Span};
use ferrule_model::json::hash_spread;
use ferrule_model::msgpack::{self, Item, Reader};
use ferrule_model::{Alterations, Batch, DataError, Datum, SchemaRef, Value};

use super::map_rewrite::Placeholder;
use crate::expressions::{Headers, Subject};
use crate::values::SchemaAndValue;
use ferrule_model::java_map::bucket_mask;

/// A key, a value, a header's value, or the value of a map's member.
pub enum Content<'a> {
    Packed(Datum<'a>),
    Unpacked(SchemaAndValue),
    /// A map with no schema, whose values stay packed until they are looked at.
    Members(Members<'a>),
    /// This occurs only while a `MapRewrite` is being built.
    Placeholder(Placeholder<'a>),
}

pub struct Member<'a> {
    pub name: Cow<'a, str>,
    hash: u32,
    pub value: Content<'a>,
}

impl<'a> Member<'a> {
    pub fn new(name: Cow<'a, str>, value: Content<'a>) -> Self {
        Self { hash: hash_spread(&name), name, value }
    }
}

#[derive(Default)]
pub struct Members<'a>(pub Vec<Member<'a>>);

impl<'a> Members<'a> {
    pub fn get(&mut self, name: &str) -> Option<&mut Content<'a>> {
        self.0.iter_mut().find(|member| member.name == name).map(|member| &mut member.value)
    }

    /// Adds a member. If its name is taken and `alterations` allows it, the old member gets the new value.
    pub fn put(&mut self, new: Member<'a>, alterations: &mut Alterations) -> Result<(), DataError> {
        match self.0.iter_mut().find(|member| member.hash == new.hash && member.name == new.name) {
            Some(member) => {
                alterations.allow(format_args!(
                    "the result would have two fields named '{:.100}'. Rename or exclude one of them first",
                    new.name
                ))?;
                member.value = new.value;
            }
            None => self.0.push(new),
        }
        Ok(())
    }

    /// Sorts the members as a Java `HashMap` of this initial capacity would list them.
    pub fn sort_as_hash_map(&mut self, initial_capacity: usize) {
        let mask = bucket_mask(self.0.len(), initial_capacity);
        self.0.sort_by_key(|member| member.hash & mask);
    }
}

impl From<Value> for Content<'_> {
    fn from(value: Value) -> Self {
        Self::Unpacked(SchemaAndValue { schema: None, value })
    }
}

fn key_not_string() -> DataError {
    DataError::new("the transform needs a map whose keys are strings")
}

fn unknown_value() -> DataError {
    DataError::new("the value is not known yet")
}

#[inline]
pub fn is_schemaless_map(datum: Datum<'_>) -> bool {
    matches!(datum, Datum { encoding: Encoding::Msgpack, schema: None, bytes: [0x80..=0x8f | 0xde | 0xdf, ..] })
}

impl<'a> Content<'a> {
    /// Splits a map with no schema into its members. Returns `None` for anything else.
    #[inline]
    pub fn members(&mut self) -> Result<Option<&mut Members<'a>>, DataError> {
        match self {
            Self::Packed(datum) if is_schemaless_map(*datum) => *self = Self::Members(read_members(*datum)?),
            Self::Unpacked(SchemaAndValue { schema: None, value: Value::Map(entries) }) => {
                let member = |(key, value): (_, Value)| match key {
                    Value::String(name) => Ok(Member::new(name.into(), value.into())),
                    _ => Err(key_not_string()),
                };
                *self = Self::Members(Members(entries.drain(..).map(member).collect::<Result<_, _>>()?));
            }
            _ => {}
        }
        Ok(if let Self::Members(members) = self { Some(members) } else { None })
    }

    pub fn unpacked(&mut self) -> Result<&mut SchemaAndValue, DataError> {
        match self {
            Self::Unpacked(unpacked) => Ok(unpacked),
            Self::Placeholder(_) => Err(unknown_value()),
            Self::Packed(datum) => {
                *self = Self::Unpacked(SchemaAndValue { schema: datum.schema.cloned(), value: datum.to_value()? });
                self.unpacked()
            }
            Self::Members(members) => {
                let entry = |Member { name, mut value, .. }| {
                    let value = std::mem::replace(&mut value.unpacked()?.value, Value::Null);
                    Ok((name.into_owned().into(), value))
                };
                *self = Value::Map(members.0.drain(..).map(entry).collect::<Result<_, DataError>>()?).into();
                self.unpacked()
            }
        }
    }

    pub fn schema(&self) -> Option<&SchemaRef> {
        match self {
            Self::Packed(datum) => datum.schema,
            Self::Unpacked(unpacked) => unpacked.schema.as_ref(),
            Self::Members(_) | Self::Placeholder(_) => None,
        }
    }

    fn packed(&self) -> Option<Datum<'a>> {
        if let Self::Packed(datum) = self { Some(*datum) } else { None }
    }

    pub fn is_null(&self) -> bool {
        match self {
            Self::Packed(datum) => datum.is_null(),
            Self::Unpacked(unpacked) => matches!(unpacked.value, Value::Null),
            Self::Members(_) | Self::Placeholder(_) => false,
        }
    }

    /// Appends the content in MessagePack. It must have no schema, and if it is packed it must be in MessagePack.
    pub fn pack(&self, out: &mut Vec<u8>) -> Result<(), DataError> {
        match self {
            Self::Packed(datum) => out.extend_from_slice(datum.bytes),
            Self::Unpacked(unpacked) => unpacked.value.pack(None, out)?,
            Self::Placeholder(_) => return Err(unknown_value()),
            Self::Members(Members(members)) => {
                msgpack::pack(Item::Map { len: members.len(), keys: None, values: None }, false, out);
                for Member { name, value, .. } in members {
                    msgpack::pack(Item::String(name), false, out);
                    value.pack(out)?;
                }
            }
        }
        Ok(())
    }

    fn add_to(&self, batch: &mut Batch) -> Result<Slot, DataError> {
        let (schema, encoding, bytes) = match self {
            Self::Packed(datum) => return Ok(batch.add_datum(*datum)),
            Self::Unpacked(SchemaAndValue { schema, value: Value::Null }) => (schema, Encoding::Null, &[][..]),
            Self::Unpacked(SchemaAndValue { schema, value: Value::Bytes(bytes) }) => {
                (schema, Encoding::Bytes, &bytes[..])
            }
            Self::Unpacked(SchemaAndValue { schema, value }) => return batch.add_value(value, schema.as_ref()),
            Self::Members(_) | Self::Placeholder(_) => {
                let start = batch.data.len();
                self.pack(&mut batch.data)?;
                let span = Span::between(start, batch.data.len());
                return Ok(Slot { encoding: Encoding::Msgpack, schema: 0, span });
            }
        };
        Ok(batch.add_datum(Datum { encoding, schema: schema.as_ref(), bytes }))
    }
}

fn read_members(map: Datum<'_>) -> Result<Members<'_>, DataError> {
    Reader::whole(map, |reader| {
        let Item::Map { len, .. } = reader.next(None, 0)? else { return Err(key_not_string()) };
        // The length is untrusted, so it must not decide how much memory is reserved.
        let mut members = Vec::with_capacity(len.min(64) + 2);
        for _ in 0..len {
            let Item::String(name) = reader.next(None, 1)? else { return Err(key_not_string()) };
            members.push(Member::new(name.into(), Content::Packed(reader.packed(1)?)));
        }
        Ok(Members(members))
    })
}

/// Whether a transform works on a record's key or on its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Key,
    Value,
}

impl<T> Index<Side> for [T; 2] {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        &self[side as usize]
    }
}

impl<T> IndexMut<Side> for [T; 2] {
    fn index_mut(&mut self, side: Side) -> &mut T {
        &mut self[side as usize]
    }
}

/// What a transform knows of a record besides its key, value and headers.
pub struct RecordContext<'a> {
    pub topic: Cow<'a, str>,
    pub partition: Option<i32>,
    pub timestamp: Option<i64>,
    /// Only a sink's records have an offset.
    pub offset: Option<i64>,
    pub alterations: Alterations,
}

pub struct EditableRecord<'a> {
    pub context: RecordContext<'a>,
    /// The key and the value, indexed by [`Side`].
    pub contents: [Content<'a>; 2],
    pub headers: Vec<(Cow<'a, [u8]>, Content<'a>)>,
    /// `Filter` sets this, and no later transform sees the record.
    pub is_dropped: bool,
}

impl<'a> EditableRecord<'a> {
    #[inline]
    pub fn new(record: Record<'a>, offset: Option<i64>, alterations: Alterations) -> Self {
        let topic = record.topic().into();
        let partition = record.partition();
        let timestamp = record.timestamp();
        Self {
            context: RecordContext { topic, partition, timestamp, offset, alterations },
            is_dropped: false,
            contents: [Content::Packed(record.key()), Content::Packed(record.value())],
            headers: record.headers().map(|(name, value)| (name.into(), Content::Packed(value))).collect(),
        }
    }

    /// Shows the record to an expression. What an earlier transform has unpacked is packed again for that.
    pub fn inspect<T>(&self, look: impl FnOnce(&Subject<'_>) -> Result<T, DataError>) -> Result<T, DataError> {
        let RecordContext { ref topic, partition, timestamp, offset, .. } = self.context;
        let headers = self.headers.iter().map(|(name, value)| Some((&**name, value.packed()?))).collect();
        if let ([Some(key), Some(value)], Some(headers)) = (self.contents.each_ref().map(Content::packed), headers) {
            return look(&Subject {
                topic,
                partition,
                timestamp,
                offset,
                key,
                value,
                headers: Headers::Listed(headers),
            });
        }
        let mut batch = Batch::default();
        self.add_to(&mut batch)?;
        look(&Subject::of(batch.record(0), offset))
    }

    pub fn add_to(&self, batch: &mut Batch) -> Result<(), DataError> {
        let key = self.contents[Side::Key].add_to(batch)?;
        let value = self.contents[Side::Value].add_to(batch)?;
        // The values are packed first, so that a failure leaves no half of a record in the batch.
        let headers = self.headers.iter().map(|(_, value)| value.add_to(batch)).collect::<Result<Vec<_>, _>>()?;
        let record = batch.push(&self.context.topic, key, value);
        record.partition = self.context.partition.unwrap_or(-1);
        record.timestamp = self.context.timestamp.unwrap_or(-1);
        for ((name, _), value) in self.headers.iter().zip(headers) {
            batch.push_header(name, value);
        }
        Ok(())
    }
}
