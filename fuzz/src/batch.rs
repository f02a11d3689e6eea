//! Fuzzes a batch from a guest. The parts of the input are data, a schema, descriptors, headers, and more schemas.

use ferrule_data::converters::Direction;
use ferrule_model::Batch;
use ferrule_model::batch::{Encoding, Header, Slot, Span};
use ferrule_model::wire::{Receiver, Sender, WireBatch};

use crate::converters::{convert, converters, write_json};

fn header(&[name_start, name_len, encoding, schema, start, len]: &[u8; 6]) -> Header {
    let span = |start: u8, len: u8| Span { start: (start as i8) as u32, len: (len as i8) as u32 };
    let encoding = [Encoding::Null, Encoding::Bytes, Encoding::Text, Encoding::Msgpack][usize::from(encoding & 3)];
    Header { name: span(name_start, name_len), value: Slot { encoding, schema: schema.into(), span: span(start, len) } }
}

fn wire_batch(parts: &[&[u8]]) -> WireBatch {
    let [data, schema, records, headers] = [0, 1, 2, 3].map(|at| parts.get(at).copied().unwrap_or_default());
    let texts = [schema].into_iter().chain(parts.iter().skip(4).copied());
    let schemas = (1..).zip(texts).filter(|(_, text)| !text.is_empty());
    // The first record's value spans all the data, so that it stays valid when the fuzzer changes the data's length.
    let value = Encoding::Msgpack as u32 | u32::from(!schema.is_empty()) << 16;
    let whole = [0, 0, 0, 0, 0, 0, 0, value, 0, data.len() as u32, 0, 0].map(u32::to_le_bytes);
    WireBatch {
        schemas: schemas.map(|(id, text)| (id, String::from_utf8_lossy(text).into())).collect(),
        topics: vec!["a".into(), "b".into()],
        records: [whole.as_flattened(), records].concat(),
        headers: headers.as_chunks().0.iter().map(header).collect(),
        data: data.into(),
    }
}

/// Reads all that the batch points to.
fn content(batch: &Batch) -> impl PartialEq {
    let records = batch.iter().map(|record| {
        let parts = [(&[][..], record.key()), (&[], record.value())].into_iter().chain(record.headers());
        let parts = parts.map(|(name, datum)| (name, datum.encoding, datum.bytes, datum.schema.is_some()));
        (record.topic(), record.partition(), record.timestamp(), Vec::from_iter(parts))
    });
    Vec::from_iter(records)
}

pub fn run(input: &[u8]) {
    let (choice, parts) = crate::split(input);
    let Ok(batch) = Receiver::default().receive(wire_batch(&parts)) else { return };
    let passed_on = Receiver::default().receive(Sender::default().send(batch.clone())).unwrap();
    assert!(content(&passed_on) == content(&batch));

    for input in write_json(choice, &batch).inputs {
        batch.record(input as usize).value().to_value().expect("what can be written can be unpacked");
    }
    let avro = [("schema.registry.url", "http://registry")];
    let (class, settings) = if choice & 8 == 0 { ("StringConverter", &[][..]) } else { ("AvroConverter", &avro[..]) };
    let written = convert(&mut converters(class, settings), Direction::ToTopic, &batch, &[]);
    convert(&mut converters("StringConverter", &[]), Direction::FromTopic, &written.batch, &[]);
}
