//! Batches as they pass between a plugin and the worker. A schema is sent once, and then named by a number.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use crate::batch::{Descriptor, Encoding, Header, Slot, Span};
use crate::{Batch, DataError, Schema, SchemaRef, json};

pub const MAX_BATCH_BYTES: usize = 64 << 20;
pub const MAX_BATCH_RECORDS: usize = 1 << 20;
const DESCRIPTOR_BYTES: usize = 48;
const MAX_SCHEMA_ID: u32 = 65_535;
const MAX_SCHEMA_BYTES: usize = 32 << 20;
/// A sender starts numbering afresh once its table is this full, long before the receiver's limits.
const REUSE_AFTER_SCHEMAS: usize = 4096;
const REUSE_AFTER_BYTES: usize = 8 << 20;

/// A batch whose slots hold the sender's schema numbers. Nothing in it is checked.
#[derive(Clone, Debug, Default)]
pub struct WireBatch {
    pub schemas: Vec<(u32, String)>,
    pub topics: Vec<String>,
    /// The descriptors, as `wit/records.wit` lays them out.
    pub records: Vec<u8>,
    pub headers: Vec<Header>,
    pub data: Vec<u8>,
}

/// Sends batches to or from one plugin instance, and remembers which schemas the [`Receiver`] has.
#[derive(Default)]
pub struct Sender {
    ids: HashMap<String, u32>,
    /// This spares a small batch from hashing each schema's JSON. The weak handle keeps the address from being reused.
    ids_by_address: BTreeMap<usize, (Weak<Schema>, u32)>,
    bytes: usize,
}

impl Sender {
    /// The receiver must see every batch that this returns, in order.
    pub fn send(&mut self, mut batch: Batch) -> WireBatch {
        self.lend(&mut batch)
    }

    /// Sends a batch, and takes only its `data`. The caller can put that back and use the batch again.
    pub fn lend(&mut self, batch: &mut Batch) -> WireBatch {
        if self.ids.len() > REUSE_AFTER_SCHEMAS || self.bytes > REUSE_AFTER_BYTES {
            *self = Self::default();
        }
        if self.ids_by_address.len() > REUSE_AFTER_SCHEMAS {
            self.ids_by_address.clear();
        }
        let mut defined = Vec::new();
        let mut ids = vec![0];
        ids.extend(batch.schemas.iter().map(|schema| self.id_of(schema, &mut defined)));
        let renumber = |slot: Slot| Slot { schema: ids[slot.schema as usize], ..slot };
        let pack_record = |record: &Descriptor| {
            pack(&Descriptor { key: renumber(record.key), value: renumber(record.value), ..*record })
        };
        WireBatch {
            schemas: defined,
            topics: batch.topics.clone(),
            records: batch.records.iter().map(pack_record).collect::<Vec<_>>().into_flattened(),
            headers: batch.headers.iter().map(|header| Header { value: renumber(header.value), ..*header }).collect(),
            data: std::mem::take(&mut batch.data),
        }
    }

    /// A schema that the receiver lacks is added to `defined`.
    fn id_of(&mut self, schema: &SchemaRef, defined: &mut Vec<(u32, String)>) -> u32 {
        let address = Arc::as_ptr(schema).addr();
        if let Some((_, id)) = self.ids_by_address.get(&address) {
            return *id;
        }
        let json = schema.json();
        let id = self.ids.get(json).copied().unwrap_or_else(|| {
            let id = self.ids.len() as u32 + 1;
            self.ids.insert(json.into(), id);
            self.bytes += json.len();
            defined.push((id, json.to_owned()));
            id
        });
        self.ids_by_address.insert(address, (Arc::downgrade(schema), id));
        id
    }
}

/// Receives the batches of one [`Sender`].
#[derive(Default)]
pub struct Receiver {
    /// The schemas by their numbers, each with the length of its JSON.
    schemas: Vec<Option<(SchemaRef, usize)>>,
    bytes: usize,
}

impl Receiver {
    /// Checks the layout, so that no later use of the batch can go out of bounds.
    pub fn receive(&mut self, wire: WireBatch) -> Result<Batch, DataError> {
        let mut records = unpack_all(&wire.records)?;
        check_layout(&wire, &records)?;
        let WireBatch { schemas: definitions, topics, mut headers, data, .. } = wire;
        for (id, text) in definitions {
            self.define(id, &text)?;
        }
        let mut schemas = Vec::new();
        let mut numbers_in_batch = vec![0; self.schemas.len()];
        for slot in slots(&mut records, &mut headers).filter(|slot| slot.schema != 0) {
            let id = slot.schema as usize;
            let Some(Some((schema, _))) = self.schemas.get(id) else {
                return Err(DataError::new(format!("schema {id} is used but was never defined")));
            };
            if numbers_in_batch[id] == 0 {
                schemas.push(schema.clone());
                numbers_in_batch[id] = schemas.len() as u32;
            }
            slot.schema = numbers_in_batch[id];
        }
        Ok(Batch { schemas, topics, records, headers, data })
    }

    fn define(&mut self, id: u32, text: &str) -> Result<(), DataError> {
        if !(1..=MAX_SCHEMA_ID).contains(&id) {
            return Err(DataError::new(format!("schema numbers go from 1 to {MAX_SCHEMA_ID}, not {id}")));
        }
        if self.schemas.len() <= id as usize {
            self.schemas.resize(id as usize + 1, None);
        }
        let entry = &mut self.schemas[id as usize];
        if let Some((_, replaced_len)) = entry.take() {
            self.bytes -= replaced_len;
        }
        if self.bytes + text.len() > MAX_SCHEMA_BYTES {
            return Err(DataError::new(format!(
                "schemas take more than {MAX_SCHEMA_BYTES} bytes; reuse their numbers"
            )));
        }
        let schema = json::parse_schema(text).map_err(|error| DataError::new(format!("schema {id}: {error}")))?;
        *entry = Some((schema.into(), text.len()));
        self.bytes += text.len();
        Ok(())
    }
}

fn slots<'a>(records: &'a mut [Descriptor], headers: &'a mut [Header]) -> impl Iterator<Item = &'a mut Slot> {
    let keys_and_values = records.iter_mut().flat_map(|record| [&mut record.key, &mut record.value]);
    keys_and_values.chain(headers.iter_mut().map(|header| &mut header.value))
}

#[inline]
fn pack(record: &Descriptor) -> [u8; DESCRIPTOR_BYTES] {
    let slot = |slot: Slot| [slot.encoding as u32 | slot.schema << 16, slot.span.start, slot.span.len];
    let [k0, k1, k2] = slot(record.key);
    let [v0, v1, v2] = slot(record.value);
    let Descriptor { topic, partition, timestamp, headers, .. } = *record;
    let words = [
        topic,
        partition as u32,
        timestamp as u32,
        (timestamp >> 32) as u32,
        k0,
        k1,
        k2,
        v0,
        v1,
        v2,
        headers.start,
        headers.len,
    ];
    let mut bytes = [0; DESCRIPTOR_BYTES];
    for (chunk, word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
        *chunk = word.to_le_bytes();
    }
    bytes
}

#[inline]
fn unpack(bytes: &[u8; DESCRIPTOR_BYTES]) -> Option<Descriptor> {
    const ENCODINGS: [Encoding; 4] = [Encoding::Null, Encoding::Bytes, Encoding::Text, Encoding::Msgpack];
    let word = |at: usize| u32::from_le_bytes(bytes.as_chunks().0[at]);
    let span = |at| Span { start: word(at), len: word(at + 1) };
    let slot = |at| {
        Some(Slot { encoding: *ENCODINGS.get(word(at) as usize & 0xffff)?, schema: word(at) >> 16, span: span(at + 1) })
    };
    let timestamp = i64::from(word(3)) << 32 | i64::from(word(2));
    Some(Descriptor {
        topic: word(0),
        partition: word(1) as i32,
        timestamp,
        key: slot(4)?,
        value: slot(7)?,
        headers: span(10),
    })
}

fn unpack_all(bytes: &[u8]) -> Result<Vec<Descriptor>, DataError> {
    let (packed, []) = bytes.as_chunks() else {
        return Err(DataError::new(format!("its records must have {DESCRIPTOR_BYTES} bytes each")));
    };
    if packed.len() > MAX_BATCH_RECORDS {
        return Err(too_large());
    }
    let mut records = Vec::with_capacity(packed.len());
    for (index, bytes) in packed.iter().enumerate() {
        records.push(unpack(bytes).ok_or_else(|| DataError::new(format!("record {index} has an unknown encoding")))?);
    }
    Ok(records)
}

fn too_large() -> DataError {
    DataError::new(format!("a batch may hold {MAX_BATCH_BYTES} bytes, {MAX_BATCH_RECORDS} records and as many headers"))
}

fn check_layout(wire: &WireBatch, records: &[Descriptor]) -> Result<(), DataError> {
    if wire.data.len() > MAX_BATCH_BYTES || wire.headers.len() > MAX_BATCH_RECORDS {
        return Err(too_large());
    }
    let inside = |span: Span, len: usize| u64::from(span.start) + u64::from(span.len) <= len as u64;
    for (index, header) in wire.headers.iter().enumerate() {
        if !inside(header.name, wire.data.len()) || !inside(header.value.span, wire.data.len()) {
            return Err(DataError::new(format!("header {index} points outside the batch's data")));
        }
    }
    // Spans may overlap, so their lengths are added up. A small buffer could otherwise expand to a huge output.
    let mut bytes = 0u64;
    let mut header_count = 0usize;
    let mut checked_headers = Span::default();
    for (index, record) in records.iter().enumerate() {
        let broken = |what: &str| Err(DataError::new(format!("record {index} {what}")));
        if !inside(record.key.span, wire.data.len()) || !inside(record.value.span, wire.data.len()) {
            return broken("points outside the batch's data");
        } else if !inside(record.headers, wire.headers.len()) {
            return broken("points outside the batch's headers");
        } else if record.topic as usize >= wire.topics.len() {
            return broken("points outside the batch's topics");
        }
        bytes += u64::from(record.key.span.len) + u64::from(record.value.span.len);
        for header in &wire.headers[record.headers.range()] {
            bytes += u64::from(header.name.len) + u64::from(header.value.span.len);
            header_count += 1;
            if bytes > MAX_BATCH_BYTES as u64 || header_count > MAX_BATCH_RECORDS {
                return Err(too_large());
            } else if record.headers != checked_headers && std::str::from_utf8(&wire.data[header.name.range()]).is_err()
            {
                return broken("has a header name that is not UTF-8");
            }
        }
        checked_headers = record.headers;
    }
    if bytes > MAX_BATCH_BYTES as u64 { Err(too_large()) } else { Ok(()) }
}
