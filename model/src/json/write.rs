//! Converts a datum to JSON, in one pass.

use crate::bytes::{self, append};
use crate::escape::write_string;
use crate::msgpack::{Item, Reader, too_deep};
use crate::text::{check_size, write_base64, write_decimal, write_float, write_integer};
use crate::{DataError, Datum, Field, MAX_DEPTH, Schema, Type};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Writer {
    /// Whether decimals are written as numbers, and not in base64.
    pub numeric_decimals: bool,
    pub replace_null_with_default: bool,
}

impl Writer {
    /// A schema's default may rely on the defaults inside it.
    pub(crate) const FOR_DEFAULTS: Self = Self { numeric_decimals: false, replace_null_with_default: true };

    pub fn write(self, datum: Datum<'_>, schema: Option<&Schema>, out: &mut Vec<u8>) -> Result<(), DataError> {
        Reader::whole(datum, |reader| self.write_next(reader, schema, 0, out))
    }

    fn write_next<'a>(
        self,
        reader: &mut Reader<'a>,
        schema: Option<&'a Schema>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), DataError> {
        match reader.next(schema, depth)? {
            Item::Null => self.write_null(schema, out)?,
            // Base64 would lose the scale.
            Item::Decimal { unscaled, scale } if schema.is_none() => write_decimal(unscaled, scale, out),
            item @ (Item::Date(_) | Item::Time(_) | Item::Timestamp(_)) if schema.is_none() => {
                return Err(DataError::new(format!("a {} needs a schema to be written as JSON", item.type_name())));
            }
            Item::Boolean(flag) => out.extend_from_slice(if flag { b"true" } else { b"false" }),
            Item::Int8(n) => write_integer(n, out),
            Item::Int16(n) => write_integer(n, out),
            Item::Int32(n) | Item::Date(n) | Item::Time(n) => write_integer(n, out),
            Item::Int64(n) | Item::Timestamp(n) => write_integer(n, out),
            Item::Float32(n) if n.is_finite() => write_float(n, out),
            Item::Float64(n) if n.is_finite() => write_float(n, out),
            // JSON has no NaN or infinity, so Jackson writes them as strings.
            Item::Float32(n) => quoted(out, |out| write_float(n, out)),
            Item::Float64(n) => quoted(out, |out| write_float(n, out)),
            Item::String(text) => write_string(text, out),
            Item::Decimal { unscaled, scale } if self.numeric_decimals => write_decimal(unscaled, scale, out),
            Item::Bytes(bytes) | Item::Decimal { unscaled: bytes, .. } => quoted(out, |out| write_base64(bytes, out)),
            Item::Array { len, items } => {
                out.push(b'[');
                for _ in 0..len {
                    self.write_next(reader, items, depth + 1, out)?;
                    out.push(b',');
                }
                close(len, b']', out);
            }
            Item::Map { len, keys, values } => self.write_map(reader, len, keys, values, depth + 1, out)?,
            Item::Struct([]) => out.extend_from_slice(b"{}"),
            Item::Struct(fields) => self.write_struct(reader, fields, depth + 1, out)?,
        }
        Ok(())
    }

    /// Writes a map with string keys as an object, and any other as an array of `[key, value]` pairs.
    #[inline]
    fn write_map<'a>(
        self,
        reader: &mut Reader<'a>,
        len: usize,
        keys: Option<&'a Schema>,
        values: Option<&'a Schema>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), DataError> {
        let as_object = match keys {
            Some(keys) => matches!(keys.ty(), Type::String),
            None => has_only_string_keys(reader.clone(), len, depth)?,
        };
        out.push(if as_object { b'{' } else { b'[' });
        for _ in 0..len {
            if as_object {
                let start = out.len();
                self.write_next(reader, keys, depth, out)?;
                if out[start] != b'"' {
                    return Err(DataError::new("a map with string keys has a null key, which JSON cannot hold"));
                }
                out.push(b':');
                self.write_next(reader, values, depth, out)?;
            } else {
                out.push(b'[');
                self.write_next(reader, keys, depth, out)?;
                out.push(b',');
                self.write_next(reader, values, depth, out)?;
                out.push(b']');
            }
            out.push(b',');
        }
        close(len, if as_object { b'}' } else { b']' }, out);
        Ok(())
    }

    /// Most fields are plain text or an integer that is not negative, so those two have fast paths.
    fn write_struct<'a>(
        self,
        reader: &mut Reader<'a>,
        fields: &'a [Field],
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), DataError> {
        let start = out.len();
        for field in fields {
            let schema = &**field.schema();
            append(out, &field.json_label);
            match schema.ty() {
                _ if depth > MAX_DEPTH => return Err(too_deep().in_field(field.name())),
                Type::String if let Some(text) = reader.short_text(is_plain) => {
                    out.push(b'"');
                    append(out, text);
                    out.push(b'"');
                }
                _ if let Some(number) = reader.unsigned(|number| schema.integers.contains(number)) => {
                    write_integer(number, out);
                }
                _ => self.write_next(reader, Some(schema), depth, out).map_err(|error| error.in_field(field.name()))?,
            }
        }
        // The first field's label begins with a comma too.
        out[start] = b'{';
        out.push(b'}');
        check_size(out)
    }

    fn write_null(self, schema: Option<&Schema>, out: &mut Vec<u8>) -> Result<(), DataError> {
        match schema {
            Some(Schema { default: Some(default), .. }) if self.replace_null_with_default => {
                self.write(Datum::msgpack(default), schema, out)?;
                check_size(out)
            }
            Some(schema) if !schema.is_optional() => Err(required_null(schema)),
            _ => {
                out.extend_from_slice(b"null");
                Ok(())
            }
        }
    }
}

pub(super) fn required_null(schema: &Schema) -> DataError {
    DataError::new(match schema.default {
        None => "null where the schema requires a value and gives no default",
        Some(_) => {
            "null where the schema requires a value. Make it optional, or set replace.null.with.default=true on the converter"
        }
    })
}

fn has_only_string_keys(mut ahead: Reader<'_>, len: usize, depth: usize) -> Result<bool, DataError> {
    for _ in 0..len {
        if !matches!(ahead.next(None, depth)?, Item::String(_)) {
            return Ok(false);
        }
        ahead.skip(None, depth)?;
    }
    Ok(true)
}

#[inline]
fn quoted(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    write(out);
    out.push(b'"');
}

/// Ends a container of `len` items, each of which was followed by a comma.
#[inline]
pub(super) fn close(len: usize, bracket: u8, out: &mut Vec<u8>) {
    if len > 0 {
        out.pop();
    }
    out.push(bracket);
}

/// Whether the text is ASCII that needs no escape.
#[inline(always)]
fn is_plain(text: &[u8]) -> bool {
    !bytes::any(text, |byte| (byte.cast_signed() < 0x20) | (byte == b'"') | (byte == b'\\'))
}
