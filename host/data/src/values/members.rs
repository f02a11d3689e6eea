//! Looks inside a packed value without unpacking it.

use ferrule_model::batch::Record;
use ferrule_model::bytes::is_same;
use ferrule_model::msgpack::{Item, Reader};
use ferrule_model::{DataError, Datum, Type};

/// If the record has several headers of that name, this returns the last.
pub fn last_header<'a>(record: Record<'a>, name: &str) -> Option<Datum<'a>> {
    record.headers().filter(|(own, _)| *own == name.as_bytes()).last().map(|(_, value)| value)
}

/// Returns the fields of a struct. Any other value has none.
pub fn members(datum: Datum<'_>) -> Result<Vec<(&str, Datum<'_>)>, DataError> {
    let mut reader = Reader::new(datum);
    let Item::Struct(fields) = reader.next(datum.schema(), 0)? else { return Ok(Vec::new()) };
    fields.iter().map(|field| Ok((field.name(), reader.delimited()?.with_schema(field.schema())))).collect()
}

/// Finds a field of a struct, or the value of a string key in a map.
#[inline]
pub fn member<'a>(datum: Datum<'a>, name: &str) -> Result<Option<Datum<'a>>, DataError> {
    let mut reader = Reader::new(datum);
    match reader.next(datum.schema(), 0)? {
        Item::Struct(fields) => {
            let Some(position) = fields.iter().position(|field| is_same(field.name(), name)) else { return Ok(None) };
            for _ in 0..position {
                reader.delimited()?;
            }
            Ok(Some(reader.delimited()?.with_schema(fields[position].schema())))
        }
        Item::Map { len, .. } => {
            let schema = match datum.schema().map(|schema| schema.ty()) {
                Some(Type::Map(_, values)) => Some(values),
                _ => None,
            };
            for _ in 0..len {
                let key = reader.delimited()?;
                let value = reader.delimited()?;
                // Comparing the bytes first saves checking the text of each key.
                if key.bytes.ends_with(name.as_bytes())
                    && matches!(Reader::new(key).next(None, 0)?, Item::String(key) if key == name)
                {
                    return Ok(Some(Datum { schema, ..value }));
                }
            }
            Ok(None)
        }
        _ => Ok(None),
    }
}
