//! Writes a header's value as Connect's `Values.convertToString` does.
//!
//! The form is like JSON, except that dates have no quotes and a map's key may be of any type.

use ferrule_model::{Alterations, DataError, Schema, Type, Value, text};

use super::{as_iso, or_default};

#[derive(Clone, Copy)]
pub struct HeaderWriter {
    pub alterations: Alterations,
    pub with_defaults: bool,
}

impl HeaderWriter {
    pub fn write(self, value: Value, schema: Option<&Schema>, out: &mut Vec<u8>) -> Result<(), DataError> {
        let (key_schema, item_schema) = match schema.map(Schema::ty) {
            Some(Type::Array(items)) => (None, Some(&**items)),
            Some(Type::Map(keys, values)) => (Some(&**keys), Some(&**values)),
            _ => (None, None),
        };
        match value {
            Value::Array(items) => write_list(b"[]", items, out, |item, out| self.write_nested(item, item_schema, out)),
            Value::Map(entries) => write_list(b"{}", entries, out, |(key, value), out| {
                self.write_nested(key, key_schema, out)?;
                out.push(b':');
                self.write_nested(value, item_schema, out)
            }),
            Value::Struct(values) => {
                let fields = schema.map(Schema::fields).unwrap_or_default();
                write_list(b"{}", fields.iter().zip(values), out, |(field, value), out| {
                    let value = if self.with_defaults { or_default(value, field.schema()) } else { value };
                    self.write_nested(field.name().into(), None, out)?;
                    out.push(b':');
                    self.write_nested(value, Some(field.schema()), out)
                })
            }
            scalar if let Some(iso) = as_iso(&scalar, self.alterations) => {
                out.extend_from_slice(iso.as_bytes());
                Ok(())
            }
            scalar => text::write_scalar(&scalar, out),
        }
    }

    /// Inside a container, strings and bytes have quotes.
    fn write_nested(self, value: Value, schema: Option<&Schema>, out: &mut Vec<u8>) -> Result<(), DataError> {
        match value {
            Value::String(text) => {
                let escaped = text.replace('\\', "\\\\").replace('"', "\\\"");
                out.extend_from_slice(format!("\"{escaped}\"").as_bytes());
            }
            Value::Bytes(bytes) => {
                out.push(b'"');
                text::write_base64(&bytes, out);
                out.push(b'"');
            }
            other => self.write(other, schema, out)?,
        }
        Ok(())
    }
}

fn write_list<T>(
    &[open, close]: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    write_item: impl Fn(T, &mut Vec<u8>) -> Result<(), DataError>,
) -> Result<(), DataError> {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_item(item, out)?;
    }
    out.push(close);
    Ok(())
}
