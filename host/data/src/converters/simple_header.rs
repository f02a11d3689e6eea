use ferrule_model::batch::Slot;
use ferrule_model::{Batch, DataError, Datum, Schema, Type, Value, text};

use super::guess::guess;
use super::{Call, Converter, ConverterClass};
use crate::java::date_format::iso;
use crate::transforms::values::{as_millis, or_default};

pub const CLASS: ConverterClass = ConverterClass {
    name: "org.apache.kafka.connect.storage.SimpleHeaderConverter",
    for_records: false,
    for_headers: true,
    keys: Vec::new,
    build: |_| Ok(Box::new(SimpleHeader)),
};

struct SimpleHeader;

impl Converter for SimpleHeader {
    fn write(&mut self, datum: Datum<'_>, out: &mut Vec<u8>, _: &mut Call<'_>) -> Result<bool, DataError> {
        match datum.to_value()? {
            Value::Null => return Ok(false),
            value => write(value, datum.schema(), false, out)?,
        }
        Ok(true)
    }

    fn read(
        &mut self,
        bytes: Option<&[u8]>,
        out: &mut Batch,
        Call { altered, .. }: &mut Call<'_>,
    ) -> Result<Slot, DataError> {
        let Some(bytes) = bytes else { return Ok(Slot::default()) };
        let text = String::from_utf8_lossy(bytes);
        *altered += u64::from(text.as_bytes() != bytes);
        let guessed = guess(&text);
        if guessed.value == Value::Null {
            Ok(Slot::default())
        } else {
            out.add_value(&guessed.value, guessed.schema.as_ref())
        }
    }
}

/// Like JSON, but for dates, and for the keys of maps. Only a `nested` string has quotes.
fn write<'a>(value: Value, schema: Option<&'a Schema>, nested: bool, out: &mut Vec<u8>) -> Result<(), DataError> {
    let (keys, values) = match schema.map(Schema::ty) {
        Some(Type::Array(items)) => (None, Some(&**items)),
        Some(Type::Map(keys, values)) => (Some(&**keys), Some(&**values)),
        _ => (None, None),
    };
    let (brackets, items): (_, Vec<_>) = match value {
        Value::Array(items) => (b"[]", items.into_iter().map(|item| (None, item, values)).collect()),
        Value::Map(entries) => (b"{}", entries.into_iter().map(|(key, value)| (Some(key), value, values)).collect()),
        Value::Struct(items) => {
            let fields = schema.map(Schema::fields).unwrap_or_default().iter().zip(items);
            let entry = |(field, value): (&'a ferrule_model::Field, Value)| {
                (Some(field.name().into()), or_default(value, field.schema()), Some(&**field.schema()))
            };
            (b"{}", fields.map(entry).collect())
        }
        Value::String(text) if nested => {
            out.extend_from_slice(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")).as_bytes());
            return Ok(());
        }
        scalar => {
            let quote = (nested && matches!(scalar, Value::Bytes(_))).then_some(b'"');
            out.extend(quote);
            match as_millis(&scalar) {
                Some(ms) => out.extend_from_slice(iso(ms).as_bytes()),
                None => text::write_scalar(&scalar, out)?,
            }
            out.extend(quote);
            return Ok(());
        }
    };
    out.push(brackets[0]);
    for (index, (key, value, schema)) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        if let Some(key) = key {
            write(key, keys, true, out)?;
            out.push(b':');
        }
        write(value, schema, true, out)?;
    }
    out.push(brackets[1]);
    Ok(())
}
